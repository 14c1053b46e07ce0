//! The loop, on virtual time.

use std::cell::Cell;

use futures::{Stream, stream};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use tokio::time::sleep;

use super::{
    fixtures::{SECOND, Store, settings},
    *,
};

#[derive(Default)]
struct Server {
    store: RefCell<Store>,
    latency: Cell<Duration>,
}

impl Leases for &Server {
    async fn get(&self) -> Result<Option<Lease>, LeaseError> {
        sleep(self.latency.get()).await;
        Ok(self.store.borrow().lease.clone())
    }

    async fn write(&self, lease: &Lease) -> Result<Lease, LeaseError> {
        sleep(self.latency.get()).await;
        self.store.borrow_mut().write_lease(lease.clone())
    }

    fn versions(&self) -> impl Stream<Item = Result<String, LeaseError>> {
        stream::empty()
    }

    fn liveness_token(&self) -> Option<String> {
        None
    }

    fn has_ended(&self, _: &str) -> bool {
        false
    }
}

/// Runs `test` beside the loop of a replica that competes with OpenShift's durations.
async fn beside_the_loop<T>(server: &Server, test: impl AsyncFnOnce(&Election) -> T) -> T {
    let [lease_duration, renew_deadline, retry_period] = [137, 107, 26].map(Duration::from_secs);
    let settings = Settings { lease_duration, renew_deadline, retry_period, ..settings("a") };
    let (election, run) = Election::new(server, settings, Rc::new(|| Timestamp::UNIX_EPOCH));
    election.compete(Priority::Normal);
    tokio::select! {
        biased;
        _ = run => pending().await,
        result = test(&election) => result,
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_the_loop_ends_the_term() {
    let term = beside_the_loop(&Server::default(), async |election| election.leadership().begun().await).await;
    assert!(!term.holds());
}

#[tokio::test(start_paused = true)]
async fn a_request_may_take_the_renew_deadline() {
    for (seconds, leads) in [(106, true), (108, false)] {
        let server = Server { latency: Cell::new(seconds * SECOND), ..Server::default() };
        let begins = async |election: &Election| timeout(600 * SECOND, election.leadership().begun()).await.is_ok();
        assert_eq!(beside_the_loop(&server, begins).await, leads);
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_whose_requests_hang_pauses_at_the_deadline_steps_down_before_the_expiry_and_stays_healthy() {
    let server = Server::default();
    beside_the_loop(&server, async |election| {
        let term = election.leadership().begun().await;
        server.latency.set(3600 * SECOND);
        for second in 0..300 {
            assert_eq!((term.is_paused(), term.holds()), (second >= 107, second < 137));
            assert_eq!(election.leadership().check(), Ok(()));
            sleep(SECOND).await;
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_withdrawal_ends_the_term_and_waits_a_little_for_a_release() {
    let cases = [
        (Withdrawal::Release, 1, 1, None),
        (Withdrawal::Release, 9, 3, Some("a")),
        (Withdrawal::Expire, 1, 0, Some("a")),
    ];
    for (withdrawal, latency, wait, holder) in cases {
        let server = Server::default();
        beside_the_loop(&server, async |election| {
            let (term, start) = (election.leadership().begun().await, Instant::now());
            server.latency.set(latency * SECOND);
            election.withdraw(withdrawal).await;
            assert_eq!((term.holds(), start.elapsed()), (false, wait * SECOND));
        })
        .await;
        assert_eq!(server.store.borrow().lease.as_ref().and_then(lease::holder), holder);
    }
}
