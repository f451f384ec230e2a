//! The answer to the last request for a flow. It is no part of a scan, so it never makes a report worth a write.

use std::time::{Duration, Instant};

use portdrift_model::handshake::{FlowAnswer, FlowRequest};

/// The asker may read the report only after a later write.
const LIFETIME: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct LastFlow {
    asked: Option<FlowRequest>,
    answer: Option<(FlowAnswer, Instant)>,
}

impl LastFlow {
    /// A request stays in the spec when others come, and must not cost a dump each time.
    pub fn answer_once(
        &mut self,
        request: FlowRequest,
        now: Instant,
        look_up: impl FnOnce(&FlowRequest) -> FlowAnswer,
    ) {
        if self.asked.as_ref() != Some(&request) {
            self.answer = Some((look_up(&request), now));
            self.asked = Some(request);
        }
    }

    pub fn current(&self, now: Instant) -> Option<FlowAnswer> {
        let (answer, answered_at) = self.answer.as_ref()?;
        (now < *answered_at + LIFETIME).then(|| answer.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_answered_once_and_its_answer_expires() {
        let (mut last, start) = (LastFlow::default(), Instant::now());
        let mut ask = |id: &str, now| {
            let end = ([10, 0, 0, 1], 80).into();
            let request = FlowRequest { id: id.into(), client: end, server: end };
            last.answer_once(request, now, |request| FlowAnswer { id: request.id.clone(), ..FlowAnswer::default() });
            last.current(now).map(|answer| answer.id)
        };
        assert_eq!(ask("a", start).as_deref(), Some("a"));
        assert_eq!(ask("a", start + LIFETIME / 2).as_deref(), Some("a"));
        assert_eq!(ask("a", start + LIFETIME), None);
        assert_eq!(ask("b", start + LIFETIME).as_deref(), Some("b"));
    }
}
