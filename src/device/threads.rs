//! Threads that make a device's blocking calls, so that a hung card blocks nothing else.

use std::ops::Deref;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hashloom_kernels::Passes;
use tokio::sync::oneshot;

use super::profile::Profile;
use super::{Fault, Kernel, Launch, Searched};

type Task<S> = Box<dyn FnOnce(&mut S) + Send>;

/// One thread for each state `S`, such as a CUDA stream; whichever is free takes the next task.
/// The threads end when the last handle is dropped, and nothing waits for them.
pub(super) struct DeviceThreads<S> {
    tasks: flume::Sender<Task<S>>,
}

impl<S: Send + 'static> DeviceThreads<S> {
    pub(super) fn spawn(name: &str, states: impl IntoIterator<Item = S>) -> Result<Self, Fault> {
        let (tasks, inbox) = flume::unbounded::<Task<S>>();
        for mut state in states {
            let inbox = inbox.clone();
            thread::Builder::new()
                .name(name.to_owned())
                .stack_size(hashloom_kernels::STACK_BYTES)
                .spawn(move || inbox.iter().for_each(|task| task(&mut state)))
                .map_err(|error| Fault::Fatal(format!("cannot start a thread: {error}")))?;
        }
        Ok(Self { tasks })
    }

    pub(super) fn keep<T: Send + Sync + 'static>(&self, value: Arc<T>) -> DriverObject<T, S> {
        DriverObject { value: Some(value), threads: self.clone() }
    }

    pub(super) fn run<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut S) -> Result<T, Fault> + Send + 'static,
    ) -> BoxFuture<'static, Result<T, Fault>> {
        let (reply, result) = oneshot::channel();
        // If either send fails, `result` says so or nobody is listening.
        let _ = self.tasks.send(Box::new(move |state| drop(reply.send(task(state)))));
        let ended = |_| Fault::Fatal("the device's thread has ended".into());
        async move { result.await.map_err(ended)? }.boxed()
    }
}

/// Runs a long task, such as a compile, on a thread that ends with it.
pub(super) fn run_apart<T: Send + 'static>(
    task: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> BoxFuture<'static, Result<T, Fault>> {
    match DeviceThreads::spawn("compiler", [()]) {
        Ok(thread) => thread.run(|()| task()),
        Err(fault) => std::future::ready(Err(fault)).boxed(),
    }
}

impl<S> Clone for DeviceThreads<S> {
    fn clone(&self) -> Self {
        Self { tasks: self.tasks.clone() }
    }
}

/// A driver's object that is let go on the device's threads, since freeing it waits for the card.
pub(super) struct DriverObject<T: Send + Sync + 'static, S: Send + 'static> {
    /// Only `drop` takes it.
    value: Option<Arc<T>>,
    threads: DeviceThreads<S>,
}

impl<T: Send + Sync, S: Send> DriverObject<T, S> {
    /// Makes a compiled program a kernel, whose launches `search` carries out on a free thread.
    pub(super) fn into_kernel(
        self,
        launch_time: Duration,
        built: Option<(Arc<Passes>, Vec<Profile>)>,
        search: RunLaunch<T, S>,
    ) -> Box<dyn Kernel> {
        Box::new(ThreadedKernel { program: self, launch_time, built, search })
    }

    pub(super) fn shared(&self) -> &Arc<T> {
        self.value.as_ref().expect("not yet dropped")
    }
}

impl<T: Send + Sync, S: Send> Deref for DriverObject<T, S> {
    type Target = T;

    fn deref(&self) -> &T {
        self.shared()
    }
}

impl<T: Send + Sync, S: Send> Clone for DriverObject<T, S> {
    fn clone(&self) -> Self {
        self.threads.keep(self.shared().clone())
    }
}

impl<T: Send + Sync, S: Send> Drop for DriverObject<T, S> {
    fn drop(&mut self) {
        let value = self.value.take();
        let _ = self.threads.tasks.send(Box::new(move |_| drop(value)));
    }
}

type RunLaunch<T, S> = fn(&mut S, &T, &Launch) -> Result<Searched, Fault>;

struct ThreadedKernel<T: Send + Sync + 'static, S: Send + 'static> {
    program: DriverObject<T, S>,
    launch_time: Duration,
    /// A GPU's passes, and the profile of each.
    built: Option<(Arc<Passes>, Vec<Profile>)>,
    search: RunLaunch<T, S>,
}

impl<T: Send + Sync, S: Send> Kernel for ThreadedKernel<T, S> {
    fn launch_time(&self) -> Duration {
        self.launch_time
    }

    fn profiles(&self) -> &[Profile] {
        self.built.as_ref().map_or(&[], |(_, profiles)| profiles)
    }

    fn passes(&self) -> Option<&Passes> {
        self.built.as_ref().map(|(passes, _)| &**passes)
    }

    fn search(&self, launch: Launch) -> BoxFuture<'static, Result<Searched, Fault>> {
        let (program, search) = (self.program.shared().clone(), self.search);
        self.program.threads.run(move |state| search(state, &program, &launch))
    }
}
