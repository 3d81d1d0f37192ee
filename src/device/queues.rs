//! Threads that make a device's blocking calls, so that a hung card blocks nothing else.

use std::ops::Deref;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use super::{Fault, Kernel, Launch, Searched};

type Task<Q> = Box<dyn FnOnce(&mut Q) + Send>;

/// One thread for each queue `Q`; whichever is free takes the next task. The threads end when the
/// last handle is dropped, and nothing waits for them.
pub(super) struct Queues<Q> {
    tasks: flume::Sender<Task<Q>>,
}

impl<Q: Send + 'static> Queues<Q> {
    pub(super) fn spawn(name: &str, queues: impl IntoIterator<Item = Q>) -> Result<Self, Fault> {
        let (tasks, inbox) = flume::unbounded::<Task<Q>>();
        for mut queue in queues {
            let inbox = inbox.clone();
            thread::Builder::new()
                .name(name.to_owned())
                .spawn(move || inbox.iter().for_each(|task| task(&mut queue)))
                .map_err(|error| Fault::Fatal(format!("cannot start a thread: {error}")))?;
        }
        Ok(Self { tasks })
    }

    pub(super) fn host<T: Send + Sync + 'static>(&self, value: Arc<T>) -> Resident<T, Q> {
        Resident { value: Some(value), queues: self.clone() }
    }

    pub(super) fn run<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut Q) -> Result<T, Fault> + Send + 'static,
    ) -> BoxFuture<'static, Result<T, Fault>> {
        let (reply, result) = oneshot::channel();
        // If either send fails, `result` says so or nobody is listening.
        let _ = self.tasks.send(Box::new(move |queue| drop(reply.send(task(queue)))));
        result
            .map(|result| {
                result.unwrap_or_else(|_| Err(Fault::Fatal("the device's thread has ended".into())))
            })
            .boxed()
    }
}

impl<Q> Clone for Queues<Q> {
    fn clone(&self) -> Self {
        Self { tasks: self.tasks.clone() }
    }
}

/// A driver's object that is let go on the queues' threads, since freeing it waits for the card.
pub(super) struct Resident<T: Send + Sync + 'static, Q: Send + 'static> {
    /// Only `drop` takes it.
    value: Option<Arc<T>>,
    queues: Queues<Q>,
}

impl<T: Send + Sync, Q: Send> Resident<T, Q> {
    /// Makes a compiled program a kernel, whose launches `search` carries out on a free queue.
    pub(super) fn into_kernel(
        self,
        launch_time: Duration,
        search: Search<T, Q>,
    ) -> Box<dyn Kernel> {
        Box::new(QueuedKernel { program: self, launch_time, search })
    }

    fn shared(&self) -> &Arc<T> {
        self.value.as_ref().expect("not yet dropped")
    }
}

impl<T: Send + Sync, Q: Send> Deref for Resident<T, Q> {
    type Target = T;

    fn deref(&self) -> &T {
        self.shared()
    }
}

impl<T: Send + Sync, Q: Send> Clone for Resident<T, Q> {
    fn clone(&self) -> Self {
        self.queues.host(self.shared().clone())
    }
}

impl<T: Send + Sync, Q: Send> Drop for Resident<T, Q> {
    fn drop(&mut self) {
        let value = self.value.take();
        let _ = self.queues.tasks.send(Box::new(move |_| drop(value)));
    }
}

type Search<T, Q> = fn(&mut Q, &T, &Launch) -> Result<Searched, Fault>;

struct QueuedKernel<T: Send + Sync + 'static, Q: Send + 'static> {
    program: Resident<T, Q>,
    launch_time: Duration,
    search: Search<T, Q>,
}

impl<T: Send + Sync, Q: Send> Kernel for QueuedKernel<T, Q> {
    fn launch_time(&self) -> Duration {
        self.launch_time
    }

    fn search(&self, launch: Launch) -> BoxFuture<'static, Result<Searched, Fault>> {
        let (program, search) = (self.program.shared().clone(), self.search);
        self.program.queues.run(move |queue| search(queue, &program, &launch))
    }
}
