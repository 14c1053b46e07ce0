//! What became of the container, and the way round each failure.

use anyhow::{Result, anyhow, bail, ensure};
use http::StatusCode;
use k8s_openapi::api::core::v1::{EphemeralContainer, Pod};

use super::container::PROGRAM;
use crate::{
    check::{self, Verdict},
    plugin::{
        cluster::ApiError,
        exit::{BadFlags, Refusal},
    },
};

const PULL_FAILURES: [&str; 4] = ["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"];

pub enum State {
    Waiting,
    Running,
    Ended(i32),
}

/// Of the API server's refusal to add the container.
pub fn explain_refusal(error: ApiError) -> anyhow::Error {
    let advice = if error.to_string().contains("violates PodSecurity") {
        "Pod Security refuses the container, and so would refuse this pod's replacement in a swap. Make the pod meet \
         the namespace's level, or relax its label pod-security.kubernetes.io/enforce"
    } else if error.is(StatusCode::NOT_FOUND) {
        "the pod has gone, or the cluster has no ephemeral containers, which need Kubernetes 1.23. Without them, add \
         the container that --dry-run prints to the pod's template for a while"
    } else {
        "the container was not added"
    };
    anyhow::Error::new(error).context(advice)
}

/// An error if the container cannot start.
pub fn state(pod: &Pod, container: &EphemeralContainer) -> Result<State> {
    let mut statuses = pod.status.iter().flat_map(|status| status.ephemeral_container_statuses.iter().flatten());
    let Some(state) = statuses.find(|it| it.name == container.name).and_then(|it| it.state.as_ref()) else {
        return Ok(State::Waiting);
    };
    let (reason, message) = match (&state.waiting, &state.terminated) {
        (Some(waiting), _) => (&waiting.reason, &waiting.message),
        (None, Some(ended)) => (&ended.reason, &ended.message),
        (None, None) => return Ok(if state.running.is_some() { State::Running } else { State::Waiting }),
    };
    let image = container.image.as_deref().unwrap_or_default();
    let message = message.as_deref().unwrap_or_default();
    match reason.as_deref().unwrap_or_default() {
        reason if PULL_FAILURES.contains(&reason) => bail!(
            "the node cannot pull {image} ({reason}: {message}). Check the name, and push it where the pod's \
             imagePullSecrets reach"
        ),
        reason @ ("CreateContainerConfigError" | "CreateContainerError") => {
            bail!("the container cannot be created ({reason}: {message}); a swap would meet the same")
        }
        reason @ ("StartError" | "RunContainerError" | "ContainerCannotRun") => bail!(
            "the container cannot start ({reason}: {message}). Is {image} this attacher's image? Its program is \
             {PROGRAM}, so a swap must remove any other `command`; to check without that, give the flags after --"
        ),
        _ => Ok(state.terminated.as_ref().map_or(State::Waiting, |ended| State::Ended(ended.exit_code))),
    }
}

/// The exit code counts only with a report, since another program may end with any.
pub fn judge(code: i32, log: &str, driver: &str) -> Result<()> {
    let Some(verdict_line) = log.lines().find(|line| check::is_verdict(line)) else {
        if code == 2 && log.starts_with("csi-attacher: ") && !log.contains("unknown flag --check") {
            bail!(BadFlags("this attacher does not accept the live attacher's flags".into()));
        }
        bail!("the container ended with code {code} and no verdict. Is the image this attacher's, and has it --check?");
    };
    let is = |verdict: Verdict| code == i32::from(verdict.exit_code());
    ensure!(is(Verdict::Safe) || is(Verdict::Blocked), "the check could not be completed");
    ensure!(
        check::is_verdict_on(verdict_line, driver),
        "that verdict is not about driver {driver}; name its attacher with --namespace, --pod and --container"
    );
    if is(Verdict::Safe) { Ok(()) } else { Err(anyhow!(Refusal("something blocks the swap".into()))) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_verdict_on_this_driver_passes() {
        let safe = "Still reading Secrets\n✓ Safe to swap: d.test (blockers: 0)\n";
        assert!(judge(0, safe, "d.test").is_ok());
        assert!(judge(0, r#"{"verdict":"safe","driver":"d.test","findings":[]}"#, "d.test").is_ok());
        assert!(judge(3, "✗ Do not swap yet: d.test (blockers: 1)", "d.test").unwrap_err().is::<Refusal>());
        assert!(judge(2, "csi-attacher: unknown flag --x", "d.test").unwrap_err().is::<BadFlags>());
        for (code, log, driver) in [
            (0, safe, "test"),
            (137, safe, "d.test"),
            (0, "hello", "d.test"),
            (2, "flag provided but not defined: -check", "d.test"),
            (2, "csi-attacher: unknown flag --check; --help lists the flags", "d.test"),
        ] {
            let error = judge(code, log, driver).unwrap_err();
            assert!(!error.is::<Refusal>() && !error.is::<BadFlags>(), "{log}");
        }
    }
}
