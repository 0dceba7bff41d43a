//! The transactions against a plain list, which knows only sets of numbers.

use proptest::prelude::*;
use sharedfp_testkit::seeded;

use super::*;
use crate::protocol::waiting::NOBODY;

const RANKS: u32 = 5;
const CAPACITY: usize = 12;

#[derive(Debug, Clone)]
struct Request {
    rank: u32,
    requests: Vec<(u64, u64, Mode)>,
    group: Id,
    is_held: bool,
    passes: bool,
}

/// In order of arrival.
struct Model(Vec<Request>);

fn clash(a: &Request, b: &Request) -> bool {
    let touches = |request: &Request, number, least| {
        request
            .requests
            .iter()
            .any(|&(first, last, mode)| (first..=last).contains(&number) && mode >= least)
    };
    let writes_what_is_used =
        |a, b| (0..16).any(|n| touches(a, n, Mode::Write) && touches(b, n, Mode::Read));
    a.rank != b.rank && (writes_what_is_used(a, b) || writes_what_is_used(b, a))
}

impl Model {
    fn is_holding(&self, rank: u32) -> bool {
        self.0.iter().any(|request| request.rank == rank && request.is_held)
    }

    fn is_awaited(&self, rank: u32) -> bool {
        let mut held = self.0.iter().filter(|request| request.rank == rank && request.is_held);
        held.any(|held| self.0.iter().any(|other| !other.is_held && clash(other, held)))
    }

    fn is_blocked(&self, place: usize) -> bool {
        let waiter = &self.0[place];
        self.0.iter().enumerate().any(|(at, other)| {
            clash(other, waiter) && (other.is_held || at < place && !waiter.passes)
        })
    }

    /// Whether all waiters get through if every rank that can go on releases what it has.
    fn can_finish(&self) -> bool {
        let mut rest = Self(self.0.clone());
        loop {
            let runs = |rank| {
                (0..rest.0.len())
                    .all(|at| rest.0[at].rank != rank || rest.0[at].is_held || !rest.is_blocked(at))
            };
            match rest.0.iter().map(|request| request.rank).find(|&rank| runs(rank)) {
                Some(rank) => rest.0.retain(|request| request.rank != rank),
                None => return rest.0.is_empty(),
            }
        }
    }

    fn join(&mut self, window: &mut Vec<u8>, shape: TableShape, request: Request) {
        let requests: Vec<_> = request
            .requests
            .iter()
            .map(|&(first, last, mode)| LockRequest::new(first, last, mode))
            .collect();
        let is_holding = self.is_holding(request.rank);
        let owner = Owner { rank: request.rank, thread: 1 };
        let state = if is_holding { NESTED } else { WAITING }.into();
        let join = Join { shape, owner, state, if_blocked: SLEEPS };
        let mut woken = [0xff; 4];
        let joined = join
            .run(window, Payload { input: bytemuck::cast_slice(&requests), output: &mut woken })
            .unwrap();
        let place = self.0.len();
        let passes = self.is_awaited(request.rank);
        self.0.push(Request { group: joined.value, passes, ..request });
        let is_blocked = self.is_blocked(place);
        assert_eq!(joined.blocker != NOBODY, is_blocked);
        self.0[place].is_held = !is_blocked;
        let fits = self.0.iter().map(|request| request.requests.len()).sum::<usize>() <= CAPACITY;
        match joined.value {
            FULL => assert!(!fits),
            CYCLE => assert!(!self.can_finish(), "refused for no reason"),
            UPGRADE => assert!(is_blocked && is_holding),
            _ => {
                assert!(fits);
                for place in 0..place {
                    self.0[place].passes |= is_blocked && self.is_awaited(self.0[place].rank);
                }
                return self.wake(window, shape, woken);
            }
        }
        self.0.pop();
    }

    fn give_up(&mut self, window: &mut Vec<u8>, shape: TableShape, place: usize) {
        let Request { group, is_held, .. } = self.0.remove(place);
        let (release, mut woken) = (Release { shape, group }, [0xff; 4]);
        let payload = Payload { input: &[], output: &mut woken };
        if is_held {
            release.run(window, payload).unwrap();
        } else {
            assert!(self.is_holding(
                Check { release, leaves: 1 }.run(window, payload).unwrap().blocker as u32
            ));
        }
        self.wake(window, shape, woken);
    }

    /// The output has room for one rank, so that the others go by the window's list.
    fn wake(&mut self, window: &mut Vec<u8>, shape: TableShape, mut woken: [u8; 4]) {
        while let Some(rank) = u32::from_ne_bytes(woken).checked_sub(1) {
            let place =
                self.0.iter().position(|request| request.rank == rank && !request.is_held).unwrap();
            assert!(!self.is_blocked(place), "granted out of turn");
            self.0[place].is_held = true;
            TakeUnwoken(shape).run(window, Payload { input: &[], output: &mut woken }).unwrap();
        }
    }

    fn check(&self) {
        for (place, request) in self.0.iter().enumerate() {
            if request.is_held {
                assert!(!self.0.iter().any(|other| other.is_held && clash(other, request)));
            } else {
                assert!(self.is_blocked(place), "a wake-up was lost");
            }
        }
        assert!(self.can_finish(), "deadlock");
    }
}

fn mode() -> impl Strategy<Value = Mode> {
    prop_oneof![Just(Mode::Read), Just(Mode::Write)]
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn requests_are_exclusive_fair_and_free_of_deadlock(
        of_keys: bool,
        steps in prop::collection::vec(
            (0..RANKS, 0..3, prop::collection::vec((0..8u64, 0..3u64, mode()), 1..4)),
            1..60,
        ),
    ) {
        let shape = if of_keys { TableShape::for_keys } else { TableShape::for_ranges }(RANKS as usize, CAPACITY);
        let (mut window, mut model) = (vec![0; shape.bytes()], Model(Vec::new()));
        for (rank, choice, spans) in steps {
            let latest = model.0.iter().rposition(|request| request.rank == rank);
            match latest {
                Some(place) if choice == 0 => model.give_up(&mut window, shape, place),
                Some(place) if !model.0[place].is_held => {}
                _ => {
                    let span = |(first, more, mode)| (first, if of_keys { first } else { first + more }, mode);
                    let requests = spans.into_iter().map(span).collect();
                    model.join(&mut window, shape, Request { rank, requests, group: END, is_held: false, passes: false });
                }
            }
            model.check();
        }
    }

    #[test]
    fn a_group_has_each_key_once_in_its_strongest_mode(
        keys in prop::collection::vec((0..5u64, mode()), 0..10)
    ) {
        let strongest = |key| keys.iter().filter(|named| named.0 == key).map(|named| named.1).max();
        let expected: Vec<_> = (0..5).filter_map(|key| Some(LockRequest::new(key, key, strongest(key)?))).collect();
        prop_assert_eq!(LockRequest::group(&keys).to_vec(), expected);
    }
}
