use std::rc::Rc;
use std::time::Instant;

use sharedfp::internals::{Fabric, Layout};

use crate::Schedule;

/// Which schedules of a model are tried.
#[derive(Debug, Clone, Copy)]
pub enum Search {
    /// All that differ.
    Exhaustive,
    /// Those that interrupt a rank that could go on at most this many times.
    Preemptions(usize),
}

impl Search {
    /// Runs `model` once per schedule, and panics if it fails or deadlocks in any.
    pub fn check(self, model: impl Fn() + Send + Sync + 'static) {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound = match self {
            Self::Exhaustive => None,
            Self::Preemptions(bound) => Some(bound),
        };
        // Loom takes these from the environment, and passes a model that they cut short.
        builder.max_duration = None;
        builder.max_permutations = None;
        // A ring has many words to look through.
        builder.max_branches = 10_000;
        builder.check(model);
    }
}

/// What joins the ranks of a job.
pub trait Medium: Copy + Send + Sync + 'static {
    /// One rank's side of it.
    type Fabric: Fabric + 'static;

    /// Makes a zeroed window, and returns each rank's way into it.
    fn connect(
        self,
        schedule: &Rc<Schedule>,
        layout: Layout,
        ranks: usize,
    ) -> impl Fn(usize) -> Self::Fabric + 'static;
}

/// Up to four ranks around one window.
pub struct Job<F> {
    schedule: Rc<Schedule>,
    fabric_of: Box<dyn Fn(usize) -> F>,
    ranks: usize,
}

impl<F: Fabric + 'static> Job<F> {
    /// Makes the window. No rank runs yet.
    pub fn new(medium: impl Medium<Fabric = F>, layout: Layout, ranks: usize) -> Self {
        let schedule = Rc::default();
        let fabric_of = Box::new(medium.connect(&schedule, layout, ranks));
        Self { schedule, fabric_of, ranks }
    }

    /// Rank 0's fabric, to prepare the window before the run and to inspect it afterwards.
    pub fn home(&self) -> F {
        self.fabric(0)
    }

    /// The fabric of `rank`.
    pub fn fabric(&self, rank: usize) -> F {
        (self.fabric_of)(rank)
    }

    /// For whatever else the ranks share.
    pub fn schedule(&self) -> &Rc<Schedule> {
        &self.schedule
    }

    /// Runs `program` on every rank at once, and returns the results in rank order.
    ///
    /// # Panics
    ///
    /// If a wake-up is left over at the end.
    pub fn run<T: 'static>(self, program: impl Fn(F) -> T + 'static) -> Vec<T> {
        let fabrics = (0..self.ranks).map(&self.fabric_of).collect();
        self.run_threads(fabrics, program)
    }

    /// Like [`run`](Self::run), with one thread for each of `inputs`.
    pub fn run_threads<I: 'static, T: 'static>(
        self,
        inputs: Vec<I>,
        program: impl Fn(I) -> T + 'static,
    ) -> Vec<T> {
        let results = self.schedule.run(inputs, program);
        for rank in 0..self.ranks {
            let left = (self.fabric_of)(rank).wait(Some(Instant::now()));
            assert_eq!(left, Ok(None), "a wake-up of rank {rank} is left over");
        }
        results
    }
}

impl<F> std::fmt::Debug for Job<F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Job").field("ranks", &self.ranks).finish_non_exhaustive()
    }
}
