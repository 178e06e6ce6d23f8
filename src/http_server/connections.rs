//! Bounds the number of open connections. A newcomer is never turned away, since idle connections could then shut out
//! the API server. The one that has gone longest without a request makes room, unless many have never made one.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tokio::time::Instant;

#[derive(Default)]
pub struct Connections(Vec<(AbortHandle, Activity)>);

/// When a connection was opened, and when its latest request began.
#[derive(Clone)]
pub struct Activity {
    opened: Instant,
    requested: Arc<Mutex<Option<Instant>>>,
}

impl Activity {
    pub fn note_request(&self) {
        *self.requested.lock() = Some(Instant::now());
    }

    pub fn has_had_request(&self) -> bool {
        self.requested.lock().is_some()
    }
}

impl Connections {
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(&mut self, most: usize, serve: impl FnOnce(Activity) -> F) {
        self.0.retain(|(task, _)| !task.is_finished());
        if self.0.len() >= most {
            self.close_quietest();
        }
        let activity = Activity { opened: Instant::now(), requested: Arc::default() };
        self.0.push((tokio::spawn(serve(activity.clone())).abort_handle(), activity));
    }

    /// Returns whether there was one.
    pub fn close_quietest(&mut self) -> bool {
        let last_heard = |(_, activity): &(_, Activity)| activity.requested.lock().unwrap_or(activity.opened);
        // A flood of bare connections is newer than any that is in use, and must push out only its own kind. A few are
        // just real clients that have not finished their handshakes.
        let is_bare = |at: &usize| !self.0[*at].1.has_had_request();
        let is_flood = (0..self.0.len()).filter(is_bare).count() > self.0.len() / 4;
        let quietest =
            (0..self.0.len()).filter(|at| !is_flood || is_bare(at)).min_by_key(|at| last_heard(&self.0[*at]));
        quietest.map(|at| self.0.swap_remove(at).0.abort()).is_some()
    }
}
