//! Makes sure that the check ends with a report and leaves nothing, also if a step hangs or the user
//! gives up. Rank 0 has the report and the folder.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};
use std::{io, process, thread};

use sharedfp::mpi::topology::SimpleCommunicator;
use sharedfp::mpi::traits::Communicator;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tempfile::TempDir;

use super::report::{Finding, INTERRUPTED, Report, STOCK, Step, Topic, Verdict};

const TIME_FOR_STOCK: Duration = Duration::from_secs(15);
const TIME_FOR_REMOVING: Duration = Duration::from_secs(5);
/// At an abort, a launcher drops what it has not yet read of the report.
const TIME_FOR_OUTPUT: Duration = Duration::from_millis(500);

const REMOVAL: Step = Step { topic: Topic::Folder, name: "removal", title: "remove what was made" };

/// It has no state once the report is finished.
#[derive(Debug, Clone)]
pub struct Supervisor(Arc<Mutex<Option<State>>>);

#[derive(Debug)]
struct State {
    report: Report,
    scratch: Option<TempDir>,
    /// The step that began last, and when.
    step: Option<(Step, Instant)>,
    deadline: Instant,
}

impl Supervisor {
    pub fn start(report: Option<Report>, time_limit: Duration) -> io::Result<Self> {
        let deadline = Instant::now() + time_limit;
        let state = report.map(|report| State { report, scratch: None, step: None, deadline });
        let supervisor = Self(Arc::new(state.into()));
        let signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
        let watcher = supervisor.clone();
        thread::Builder::new().spawn(move || watcher.watch(signals))?;
        Ok(supervisor)
    }

    /// Takes the folder to remove at the end.
    pub fn adopt(&self, scratch: TempDir) {
        if let Some(state) = &mut *self.state() {
            state.scratch = Some(scratch);
        }
    }

    /// Runs `body`, and reports its outcome.
    pub fn step<T: Into<Finding>>(
        &self,
        (topic, name, title): (Topic, &'static str, &'static str),
        body: impl FnOnce() -> T,
    ) -> Verdict {
        let (step, now) = (Step { topic, name, title }, Instant::now());
        if let Some(state) = &mut *self.state() {
            state.step = Some((step, now));
            if name == STOCK {
                state.deadline = state.deadline.min(now + TIME_FOR_STOCK);
            }
        }
        let finding = body().into();
        let verdict = finding.verdict;
        if let Some(state) = &mut *self.state() {
            state.report.add(step, finding);
        }
        verdict
    }

    /// Tells whether sharedfp has passed, as far as this rank knows.
    pub fn finish(&self) -> bool {
        self.state().take().is_none_or(State::finish)
    }

    fn watch(&self, mut signals: Signals) {
        loop {
            thread::sleep(Duration::from_millis(20));
            let (is_interrupted, mut state) = (signals.pending().next().is_some(), self.state());
            let is_over = |state: &mut State| is_interrupted || Instant::now() >= state.deadline;
            // The lock is kept, so that the main thread cannot go on to end MPI.
            if let Some(cut_short) = state.take_if(is_over) {
                let has_passed = cut_short.give_up(is_interrupted);
                thread::sleep(TIME_FOR_OUTPUT);
                SimpleCommunicator::world().abort(i32::from(!has_passed));
            } else if is_interrupted && state.is_none() {
                // Otherwise the launcher would kill rank 0 before that is done.
                thread::sleep(TIME_FOR_REMOVING);
                process::exit(1);
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, Option<State>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn give_up(mut self, is_interrupted: bool) -> bool {
        if let Some((step, start)) = self.step {
            let (name, detail) = match is_interrupted {
                true => (INTERRUPTED, "interrupted".into()),
                false => (step.name, format!("no end after {} s", start.elapsed().as_secs())),
            };
            self.report.add(Step { name, ..step }, Finding::new(Verdict::Failed, detail));
        }
        self.finish() && !is_interrupted
    }

    fn finish(mut self) -> bool {
        if let Some(scratch) = self.scratch {
            let (path, (sender, receiver)) = (scratch.path().to_owned(), mpsc::channel());
            // The file system may be what hangs.
            thread::spawn(move || sender.send(scratch.close()));
            let removed = receiver.recv_timeout(TIME_FOR_REMOVING);
            if let Err(error) = removed.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
                let detail = format!("{} is left: {error}", path.display());
                self.report.add(REMOVAL, Finding::new(Verdict::Failed, detail));
            }
        }
        self.report.finish()
    }
}
