use tokio::sync::Semaphore;

use super::*;

/// Ends once it has accepted two steering texts, and reports only the first as consumed.
struct Able {
    reports_steering: bool,
    accepted: Semaphore,
}

#[async_trait]
impl AgentHarness for Able {
    fn info(&self) -> HarnessInfo {
        let Self { reports_steering, .. } = *self;
        let info = HarnessInfo::new("able", "Able");
        HarnessInfo { can_steer: true, can_compact: true, reports_steering, ..info }
    }

    async fn supports(&self, _: &ModelQuery) -> Result<Support, Failure> {
        Ok(Support::claim())
    }

    async fn run_attempt(&self, _: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
        turn.emit_text("before");
        turn.emit(Event::MessageEnd);
        self.accepted.acquire_many(2).await.map_err(Failure::harness)?.forget();
        if self.reports_steering {
            turn.emit(Event::SteeringConsumed);
        }
        turn.emit_text("after");
        Ok(Outcome::Completed)
    }

    async fn steer(&self, _: &str, _: &str) -> Result<(), Failure> {
        self.accepted.add_permits(1);
        // The attempt can use the text, and even end, before the host has this answer.
        tokio::time::sleep(Duration::from_millis(1)).await;
        Ok(())
    }

    async fn compact(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
        let History { summary, messages, .. } = turn.read_history(&Default::default()).await?;
        turn.emit_text(&format!("{summary:?} and {}", messages.len()));
        let (summary, through) = (Some(attempt.prompt.clone()), attempt.history_cursor - 1);
        turn.emit(Event::Compaction { summary, through });
        Ok(Outcome::Completed)
    }

    async fn diagnose(&self) -> Result<Diagnosis, Failure> {
        Ok(Diagnosis { version: Some("1.2".into()), ..Diagnosis::default() })
    }
}

fn able(reports_steering: bool) -> TestHost {
    let register = |api: &mut PluginApi| {
        api.register_agent_harness(Able { reports_steering, accepted: Semaphore::new(0) });
        let live = ProviderModel { id: "live".into(), ..ProviderModel::default() };
        api.on_list_models("a", move || std::future::ready(Ok(vec![live.clone()])));
        Ok(())
    };
    TestHost::new(register).unwrap()
}

#[tokio::test]
async fn steering_is_stored_when_it_is_consumed_or_else_when_it_is_accepted() {
    for (reports, stored, unconsumed) in
        [(true, "go before a after", &["b"][..]), (false, "go before a b after", &[])]
    {
        let host = able(reports);
        let attempt = host.attempt("a/any", "go");
        let running = host.run_attempt(&attempt, Default::default());
        let (first, second) = (host.steer(&attempt.run, "a"), host.steer(&attempt.run, "b"));
        let (run, first, second) = tokio::join!(biased; running, first, second);
        first.and(second).unwrap();
        let messages = Vec::from_iter(host.messages().into_iter().map(|it| it.text));
        assert_eq!((messages.join(" ").as_str(), run.steering[0].as_str()), (stored, "a"));
        assert_eq!(run.unconsumed_steering, unconsumed);
    }
}

#[tokio::test]
async fn a_summary_stands_for_the_messages_that_it_covers() {
    let able = able(true).history(["a", "b", "c"].map(|text| Message::new(Role::User, text)));
    assert_eq!(able.compact("a/any", "short").await.unwrap().text, "None and 3");
    assert_eq!(able.compact("a/any", "").await.unwrap().text, r#"Some("short") and 1"#);
    assert_eq!(able.messages().len(), 3);
    assert!(host().compact("p/any", "").await.unwrap_err().message.contains("can_compact"));
}

#[tokio::test]
async fn a_diagnosis_and_a_model_list_are_asked_for_by_id() {
    let host = able(true);
    assert_eq!(host.diagnose("able").await.unwrap().version.as_deref(), Some("1.2"));
    assert_eq!(host.list_models("a").await.unwrap()[0].id, "live");
    assert!(host.diagnose("other").await.is_err() && host.list_models("other").await.is_err());
}
