use crate::model::Event;

/// Numbers the lists of attachments, so that a decision can wait for one that began after a given moment.
#[derive(Default)]
pub struct Lists {
    begun: u64,
    listing: bool,
    /// The latest list that was consistent and ran to its end.
    verified: u64,
    demanded: u64,
    asked_for: u64,
}

impl Lists {
    /// The number of a list that has yet to begin.
    pub fn demand(&mut self) -> u64 {
        self.demanded = self.begun + 1;
        self.demanded
    }

    pub fn has_verified(&self, number: u64) -> bool {
        self.verified >= number
    }

    /// Returns whether `event` ended a consistent list.
    pub fn follow<T>(&mut self, event: &Event<T>) -> bool {
        match event {
            Event::ListBegun => (self.begun, self.listing) = (self.begun + 1, true),
            Event::ListEnded { consistent, .. } => {
                self.listing = false;
                if *consistent {
                    self.verified = self.begun;
                    return true;
                }
            }
            _ => {}
        }
        false
    }

    /// True once for each demand, when no list is under way: many demands share one list, and none aborts one.
    pub fn should_begin(&mut self) -> bool {
        let begin = !self.listing && self.demanded > self.begun.max(self.asked_for);
        if begin {
            self.asked_for = self.demanded;
        }
        begin
    }
}
