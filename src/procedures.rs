//! All that a server of this crate can be asked. A rank that is set aside opens nothing itself, so
//! every process registers them all before its first opening.

use std::sync::Once;

use crate::context::Latch;
use crate::context::server::{self, SetAside};
use crate::context::transport::Transactions;
use crate::protocol::{
    cache, chunks, cohort, condition, loggers, queue_lock, range_table, sequence,
};
use crate::stage::Carried;
use crate::store::concentrator;
use crate::store::gather::Host;

pub fn register() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let transactions = &mut Transactions::new();
        queue_lock::register(transactions);

        range_table::register(transactions);
        cohort::register(transactions);
        cache::steps::register(transactions);
        condition::register(transactions);
        chunks::register(transactions);
        loggers::register(transactions);
        sequence::register(transactions);
        concentrator::register();
        server::register::<Host>();
        server::register::<Latch>();
        server::register::<Carried>();
        SetAside::register();
    });
}
