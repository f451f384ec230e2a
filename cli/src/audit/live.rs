//! A cluster, with what its installed release knows.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use portdrift_audit::{
    AuditResult, IgnoreRules,
    baseline::Baseline,
    engine::{Action, Answer, Engine, SavedState, Settings},
    history::Record,
    scan_timed_out,
};
use portdrift_client::{Api, ClusterInfo, Installation, SharedCluster, prober};
use portdrift_cluster::{
    Cluster, Query,
    object::{Object, ObjectKind},
};
use tokio::sync::RwLock;

use super::settle::settle;
use crate::{
    files,
    print::{self, Progress},
};

/// More often than the scheduler's lease can run out.
const CONTROL_PLANE_INTERVAL: Duration = Duration::from_secs(5);
const ANSWER_POLL: Duration = Duration::from_millis(250);

pub struct Live {
    pub api: Api,
    pub cluster: SharedCluster,
    pub info: ClusterInfo,
    pub installation: Option<Installation>,
}

impl Live {
    /// Reads the whole cluster, and shows each object to `visit`.
    pub async fn load(api: Api, scheduler_names: &[String], visit: impl FnMut(&Object)) -> Result<Self> {
        let _progress = Progress::start("Reading the cluster");
        let cluster = Arc::new(RwLock::new(Cluster::new(Timestamp::now())));
        let info = portdrift_client::load(&api, &cluster, visit).await?;
        Ok(Self::with_installation(api, cluster, info, scheduler_names).await)
    }

    /// Reads what the user may read: the whole cluster, or else `namespaces`. `role` would allow the rest.
    pub async fn load_permitted(
        api: Api,
        scheduler_names: &[String],
        namespaces: &[String],
        role: &'static str,
    ) -> Result<Self> {
        let _progress = Progress::start("Reading the cluster");
        let cluster = Arc::new(RwLock::new(Cluster::new(Timestamp::now())));
        let info = portdrift_client::load_permitted(&api, &cluster, namespaces, role).await?;
        Ok(Self::with_installation(api, cluster, info, scheduler_names).await)
    }

    /// Why the nodes or the pods are not all known, if the user may not list them.
    pub fn limit(&self) -> Option<&str> {
        let unread = |kind: ObjectKind| self.info.unread.get(&kind.to_string());
        unread(ObjectKind::Node).or(unread(ObjectKind::Pod)).map(String::as_str)
    }

    async fn with_installation(
        api: Api,
        cluster: SharedCluster,
        mut info: ClusterInfo,
        scheduler_names: &[String],
    ) -> Self {
        let installation = Installation::find(&*cluster.read().await);
        info.scheduler_names.extend(scheduler_names.iter().cloned());
        if let Some(installation) = &installation
            && has_other_scheduler(&*cluster.read().await)
        {
            let names = installation.scheduler_names(&api).await;
            let consequence = "the installed schedulerNames are not applied";
            info.scheduler_names.extend(names.unwrap_or_else(|error| note(consequence, error.into())));
        }
        info.apply_to(&mut *cluster.write().await);
        Self { api, cluster, info, installation }
    }

    /// The text of the chart's ignore file, and its rules. Without them the audit is still true, so a failure is a note.
    pub async fn installed_ignore_rules(&self) -> (Option<String>, IgnoreRules) {
        let read = async {
            let Some(installation) = &self.installation else { return Ok(Default::default()) };
            let text = installation.ignore_file(&self.api).await?;
            let rules = files::ignore::parse(text.as_deref().unwrap_or_default().as_bytes());
            Ok((text, rules.with_context(|| format!("the ConfigMap {}", installation.ignore_map()))?))
        };
        read.await.unwrap_or_else(|error| note("the installed ignore rules are not applied", error))
    }

    /// The text of the chart's baseline, and its ports.
    pub async fn installed_baseline(&self) -> (Option<String>, Option<Baseline>) {
        let read = async {
            let Some(installation) = &self.installation else { return Ok(Default::default()) };
            let text = installation.baseline_file(&self.api).await?;
            let baseline = text.as_ref().map(|text| files::baseline::parse(text.as_bytes())).transpose();
            Ok((text, baseline.with_context(|| format!("the ConfigMap {}", installation.ignore_map()))?))
        };
        read.await.unwrap_or_else(|error| note("an installed baseline is not applied", error))
    }

    /// Adds the chart's ignore rules, and its baseline unless one was given.
    pub async fn add_installed(&self, settings: &mut Settings) {
        settings.ignore.extend(self.installed_ignore_rules().await.1);
        if settings.baseline.is_none() {
            settings.baseline = self.installed_baseline().await.1;
        }
    }

    /// What a controller has saved of the past.
    pub async fn history(&self) -> Record {
        let Some(installation) = &self.installation else { return Record::default() };
        let record = installation.history(&self.api).await;
        record.unwrap_or_else(|error| note("resolved findings are left out", error.into())).unwrap_or_default()
    }

    /// What a running controller has established, which may have taken longer than a command can wait.
    pub async fn established(&self) -> SavedState {
        let state = match &self.installation {
            None => Ok(SavedState::default()),
            Some(installation) if installation.has_controller => {
                installation.saved_state(&self.api).await.map_err(Into::into)
            }
            Some(_) => Err(anyhow!("no controller pod is ready")),
        };
        state.unwrap_or_else(|error| note("findings that only the controller knows are left out", error))
    }

    pub async fn can_scan(&self) -> Result<bool> {
        let has_reports = !self.cluster.read().await.reports.is_empty();
        Ok(has_reports && portdrift_client::may_request_scans(&self.api).await?)
    }

    /// Waits until each scan request that is open has its answer or has timed out. Until then, a frozen agent's report
    /// looks like any other. The engine does the same for the commands that run it.
    pub async fn await_open_scans(&self) {
        let mut open: Vec<_> = {
            let cluster = self.cluster.read().await;
            cluster.reports.iter().map(|(node, report)| (node.clone(), report.generation)).collect()
        };
        loop {
            let cluster = self.cluster.read().await;
            open.retain(|(node, generation)| {
                let is_open = cluster.reports.get(node).is_some_and(|report| report.answered < *generation);
                is_open && !scan_timed_out(&cluster, node, Timestamp::now())
            });
            drop(cluster);
            if open.is_empty() {
                return;
            }
            let _progress = Progress::start("Waiting for an agent to answer");
            tokio::time::sleep(ANSWER_POLL).await;
            for (node, _) in &open {
                self.perform(Action::Reread(Query::object(ObjectKind::PortReport, "", node))).await;
            }
        }
    }

    pub async fn perform(&self, action: Action) -> Answer {
        portdrift_client::perform(&self.api, &self.cluster, prober::DEFAULT_NAMESPACE, action).await
    }

    /// Fails if the API server goes away meanwhile: what was not confirmed would otherwise pass for healthy.
    pub async fn settle(&self, engine: &mut Engine, perform: impl AsyncFn(Action) -> Answer) -> Result<AuditResult> {
        let follow_control_plane = async {
            loop {
                tokio::time::sleep(CONTROL_PLANE_INTERVAL).await;
                let info = portdrift_client::read_control_plane(&self.api, &self.cluster).await?;
                info.apply_to(&mut *self.cluster.write().await);
            }
        };
        tokio::select! {
            result = settle(engine, &self.cluster, perform) => Ok(result),
            failure = follow_control_plane => failure,
        }
    }
}

fn has_other_scheduler(cluster: &Cluster) -> bool {
    cluster.pods.all().any(|pod| cluster.other_scheduler(pod).is_some())
}

/// Says what is missing, and gives the empty value to go on with.
fn note<T: Default>(consequence: &str, cause: anyhow::Error) -> T {
    print::note(&format!("{consequence}: {cause:#}"));
    T::default()
}
