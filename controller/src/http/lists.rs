//! `/drift`, `/history` and `/why`, each as a JSON document or with one of its lists as CSV.

use axum::{
    Json,
    body::Body,
    extract::{Query, State},
    http::header,
    response::{IntoResponse, Response},
};
use jiff::Timestamp;
use portdrift_audit::{AuditResult, csv, unknown_namespaces};
use portdrift_cluster::Cluster;
use portdrift_model::{drift::Drift, history::History, why::WaitingPods};
use serde::Serialize;

use super::{
    params::{self, Form},
    reading::{Params, Problem, bad_request, read_whole_cluster, synced},
};
use crate::context::Context;

/// The lists of a document, by the names that the parameter `list` takes. The first is the default.
type Lists<T> = &'static [(&'static str, WriteCsv<T>)];
type WriteCsv<T> = fn(&T) -> Vec<u8>;

pub(super) const DRIFT_LISTS: Lists<Drift> =
    &[("findings", csv::findings), ("resolved", csv::resolved), ("gaps", csv::gaps)];
pub(super) const HISTORY_LISTS: Lists<History> =
    &[("holders", csv::holders), ("findings", csv::ended_findings), ("blindTimes", csv::blind_times)];
const WAITING_LISTS: Lists<WaitingPods> = &[("causes", csv::waiting_pods)];

pub(super) async fn drift(State(context): State<Context>, Query(mut params): Params) -> Result<Response, Problem> {
    let form = Form::take(&mut params, DRIFT_LISTS).map_err(bad_request)?;
    let query = params::drift(&params, form.default_limit()).map_err(bad_request)?;
    let published = synced(&context).await?;
    let mut drift = published.result.document(&query, published.audited_at);
    if !query.nodes.is_empty() || !query.namespaces.is_empty() {
        let cluster = context.cluster.read().await;
        drift.unknown_nodes = query.nodes.into_iter().filter(|node| !cluster.nodes.contains_key(node)).collect();
        drift.unknown_namespaces = unknown_namespaces(&cluster, &query.namespaces);
    }
    Ok(respond(&drift, form))
}

pub(super) async fn history(State(context): State<Context>, Query(mut params): Params) -> Result<Response, Problem> {
    let form = Form::take(&mut params, HISTORY_LISTS).map_err(bad_request)?;
    let query = params::history(&params, form.default_limit()).map_err(bad_request)?;
    let recorder = context.history.clone();
    let answer = move |cluster: &Cluster, _: &AuditResult| {
        let recorder = recorder.lock();
        let mut history = recorder.record().document(&query, Timestamp::now());
        history.unknown_namespaces = unknown_namespaces(cluster, &query.namespaces);
        history.unknown_namespaces.retain(|namespace| !recorder.record().mentions_namespace(namespace));
        history
    };
    Ok(respond(&read_whole_cluster(&context, answer).await?, form))
}

pub(super) async fn waiting(State(context): State<Context>, Query(mut params): Params) -> Result<Response, Problem> {
    let form = Form::take(&mut params, WAITING_LISTS).map_err(bad_request)?;
    let query = params::waiting(&params).map_err(bad_request)?;
    Ok(respond(&super::why::waiting(&context, query).await?, form))
}

fn respond<T: Serialize>(document: &T, form: Form<WriteCsv<T>>) -> Response {
    match form.csv {
        None => Json(document).into_response(),
        Some(write) => csv_response(write(document).into()),
    }
}

pub(super) fn csv_response(body: Body) -> Response {
    ([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], body).into_response()
}
