//! Watches the tasks that must run for as long as the server does. A server that has lost one would look
//! healthy and do nothing, so it stops and is restarted.

use futures::future::{BoxFuture, FutureExt};
use futures::stream::{FuturesUnordered, StreamExt};
use tokio::task::JoinHandle;

#[derive(Default)]
pub struct Supervisor {
    /// Each gives its name when it ends.
    ends: FuturesUnordered<BoxFuture<'static, &'static str>>,
    running: Vec<&'static str>,
}

impl Supervisor {
    pub fn spawn(&mut self, name: &'static str, task: impl Future<Output: Send> + Send + 'static) {
        self.watch(name, tokio::spawn(task));
    }

    pub fn watch(&mut self, name: &'static str, task: JoinHandle<impl Send + 'static>) {
        self.running.push(name);
        self.ends.push(task.map(move |_| name).boxed());
    }

    /// The name of the next task that returns or panics.
    pub async fn next_end(&mut self) -> &'static str {
        let Some(name) = self.ends.next().await else { return std::future::pending().await };
        self.running.retain(|&running| running != name);
        name
    }

    pub async fn ended(&mut self, name: &str) {
        while self.running.contains(&name) {
            self.next_end().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_that_panics_or_returns_is_named() {
        let mut tasks = Supervisor::default();
        tasks.spawn("healthy", std::future::pending::<()>());
        tasks.spawn("crashing", async { panic!("a crash that the test asked for") });
        assert_eq!(tasks.next_end().await, "crashing");
        tasks.spawn("returning", async {});
        assert_eq!(tasks.next_end().await, "returning");
        assert!(
            tasks.ended("crashing").now_or_never().is_some()
                && tasks.ended("healthy").now_or_never().is_none()
        );
    }
}
