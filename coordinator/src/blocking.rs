//! Keeps slow work off the actors' thread.

use std::panic::{AssertUnwindSafe, catch_unwind};

use gantry_schema::Failure;

/// Runs `work` on another thread. A panic there fails only this call.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(move || contain_panic(work)).await.map_err(Failure::infrastructure)?
}

pub fn contain_panic<T>(work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let reason = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        let mut failure = Failure::infrastructure(format!("internal error: {}", reason.unwrap_or("a panic")));
        failure.diagnostic.hint = Some("this is a bug in Gantry; please report it with the module".into());
        Err(failure)
    })
}
