//! Reads a handshake's result from the status of its pod. No I/O.

use portdrift_model::handshake::Attempt;
use serde_json::Value;

/// The reasons for which a container waits when all is well.
const STARTING: [&str; 2] = ["ContainerCreating", "PodInitializing"];

/// The result of the container `name`, or why it will give none. `None` while it may still give one.
pub(super) fn result(pod: &Value, name: &str) -> Option<Result<Attempt, String>> {
    let status = &pod["status"];
    let lists = ["containerStatuses", "ephemeralContainerStatuses"];
    let mut containers = lists.into_iter().flat_map(|list| status[list].as_array()).flatten();
    let state = containers.find(|container| container["name"] == name).map_or(&Value::Null, |it| &it["state"]);
    let (ended, waiting) = (&state["terminated"], &state["waiting"]);
    if !ended.is_null() {
        let attempt = serde_json::from_str(ended["message"].as_str().unwrap_or_default());
        let advice = "its image must be a portdrift release that has --connect";
        Some(attempt.map_err(|_| format!("the container ended without a result ({}); {advice}", cause(ended))))
    } else if waiting["reason"].as_str().is_some_and(|reason| !STARTING.contains(&reason)) {
        Some(Err(format!("the container cannot start ({})", cause(waiting))))
    } else if status["phase"] == "Failed" || status["phase"] == "Succeeded" {
        Some(Err(format!("the pod ended before the container did ({})", cause(status))))
    } else {
        None
    }
}

fn cause(state: &Value) -> String {
    let reason = state["reason"].as_str().unwrap_or("no reason is given");
    match state["message"].as_str().and_then(|message| message.lines().next()) {
        Some(message) => format!("{reason}: {message}"),
        None => reason.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use portdrift_model::handshake::HandshakeResult;
    use serde_json::json;

    use super::*;

    fn result_of(state: Value) -> Option<Result<Attempt, String>> {
        let earlier = json!({"name": "earlier", "state": {"terminated": {"message": r#"{"result":"Connected"}"#}}});
        result(&json!({"status": {"ephemeralContainerStatuses": [earlier, {"name": "own", "state": state}]}}), "own")
    }

    #[test]
    fn only_the_containers_own_message_is_a_result() {
        let refused = result_of(json!({"terminated": {"message": r#"{"result":"Refused","source":"10.1.0.2:4000"}"#}}));
        assert_eq!(refused.unwrap().unwrap().result, HandshakeResult::Refused);
        assert_eq!(result_of(json!({"running": {}})), None);
        assert_eq!(result_of(json!({"waiting": {"reason": "ContainerCreating"}})), None);
    }

    #[test]
    fn a_container_that_gives_no_result_is_no_failed_handshake() {
        let error = |state| result_of(state).unwrap().unwrap_err();
        assert!(
            error(json!({"waiting": {"reason": "ErrImagePull", "message": "denied"}})).contains("ErrImagePull: denied")
        );
        let old = json!({"terminated": {"reason": "Error", "message": "error: unrecognized subcommand\n\nUsage"}});
        assert!(error(old).contains("(Error: error: unrecognized subcommand)"));
        let rejected = json!({"status": {"phase": "Failed", "reason": "OutOfpods"}});
        assert!(result(&rejected, "own").unwrap().unwrap_err().contains("OutOfpods"));
    }
}
