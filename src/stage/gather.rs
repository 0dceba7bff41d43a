//! The bytes that wait at the [owners](crate::store::gather) of their stripes, as a stage. Transfers find
//! them there, so they are drained only for those who do not ask the owners.

use std::thread;

use super::{Downstream, Occasion, Stage};
use crate::Result;
use crate::context::closing::Need;
use crate::context::{Call, Team};
use crate::store::gather::{Gather, OwnerRequest};

/// For an opening that has owners, or may share another's.
#[derive(Debug)]
pub struct Gathered {
    pub has_owners: bool,
    /// Whether this rank's timer writes out for its node.
    pub is_leader: bool,
}

impl Stage for Gathered {
    #[inline]
    fn drain(&self, file: &dyn Downstream, occasion: &Occasion) -> Result<()> {
        let flush_own = |gather: &Gather| gather.flush_own(false);
        let flush_node =
            |gather: &Gather| gather.host.answer(OwnerRequest::Flush, &[], &mut []).map(drop);
        let drain: &dyn Fn(&Gather) -> Result<()> = match occasion {
            Occasion::Flush | Occasion::Sync => &flush_own,
            Occasion::Collective if file.mode().is_atomic => &flush_own,
            Occasion::Unlock => {
                &|gather| if gather.is_shared() { Ok(()) } else { flush_own(gather) }
            }
            Occasion::Timeout if self.is_leader => &|it| it.host.owner.write_out_old(&*it.host),
            Occasion::Abort => &flush_node,
            Occasion::Rescue => &|gather| gather.ask_all(OwnerRequest::Flush).map(drop),
            // The owners write once all ranks have come, which a rank in a panic does not wait for.
            Occasion::Close if thread::panicking() => &|it| flush_own(it).and(flush_node(it)),
            Occasion::Close if !self.has_owners => &flush_own,
            _ => return Ok(()),
        };
        file.store().with_gather(drain).unwrap_or(Ok(()))
    }

    /// The owners wait until all ranks have come, so that they have whole units to write.
    fn drain_together(&self, file: &dyn Downstream, team: &mut Team, call: Call) -> Result<()> {
        let Some(own) = file.store().own_gather() else { return Ok(()) };
        let flush = || file.store().with_gather(Gather::flush_together).unwrap_or(Ok(()));
        match call {
            Call::Sync => team
                .agree(call, file.release(Occasion::Enter))
                .and_then(|()| team.agree(call, flush())),
            // An older opening's owners may have been used in place of these.
            Call::Close => flush().and(own.close(|host| {
                team.agree(call, Ok(()))?;
                team.agree(call, host.close())
            })),
            _ => Ok(()),
        }
    }

    fn is_transparent(&self) -> bool {
        self.has_owners
    }

    fn is_pending(&self, file: &dyn Downstream) -> bool {
        self.is_leader
            && file.store().with_gather(|gather| gather.host.owner.end() > 0) == Some(true)
    }

    fn need(&self) -> Need {
        if self.has_owners { Need::LaterRound } else { Need::Nothing }
    }
}
