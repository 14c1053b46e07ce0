//! All that the controller asks of a driver, in the terms of the model.

use crate::model::{CallError, Publish, PublishContext, Unpublish};

/// Is checked before each write to the driver's socket.
pub type Condition = Box<dyn Fn() -> bool + Send>;

/// One connection to a driver. Once it is lost, every call fails.
pub trait Connection {
    async fn publish(&self, call: &Publish) -> Result<PublishContext, CallError>;
    async fn unpublish(&self, call: &Unpublish) -> Result<(), CallError>;

    /// Shows `see` each handle of one page with its node IDs, and returns the next page's token, which is empty at the end.
    async fn list_page(
        &self,
        max_entries: i32,
        token: String,
        see: impl FnMut(&str, &[String]),
    ) -> Result<String, CallError>;

    /// Hangs up rather than send a byte once `condition` is false. A call passes through several tasks on its way to
    /// the socket, and the process may be paused for any length of time between two of them.
    fn send_only_while(&self, condition: Option<Condition>);

    fn is_lost(&self) -> bool;
    async fn lost(&self);
}
