//! The queues, on virtual time.
