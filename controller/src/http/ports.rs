//! `/ports`, which is sent part by part. Only one part is in memory, and a slow client holds no lock.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::{Query, State},
    http::header,
    response::{IntoResponse, Response},
};
use futures::{StreamExt, future::ready, stream};
use jiff::Timestamp;
use portdrift_audit::{
    csv,
    ports::{Census, HolderSurvey, Plan, PortQuery, entries},
};
use portdrift_model::Port;

use super::{
    lists::csv_response,
    params::{self, Form},
    reading::{Params, Problem, bad_request, internal, read_whole_cluster, synced},
    sending::Outbox,
    surveys,
};
use crate::context::Context;

/// Each answer holds a part for as long as its client takes to read it.
static ANSWERS: Outbox = Outbox::new(8);

/// `ports` is the document's last field, so this ends it.
const END: &str = "]}";

/// How many nodes make one part of a CSV file.
const NODES_IN_PART: usize = 50;

pub(super) async fn ports(State(context): State<Context>, Query(mut params): Params) -> Result<Response, Problem> {
    let form = Form::take(&mut params, &[("ports", ())]).map_err(bad_request)?;
    let query = Arc::new(params::ports(&params).map_err(bad_request)?);
    match form.csv {
        None => as_json(context, query).await,
        Some(()) => as_csv(context, query).await,
    }
}

async fn as_csv(context: Context, query: Arc<PortQuery>) -> Result<Response, Problem> {
    let (place, asked) = (ANSWERS.take_place().await?, Arc::clone(&query));
    let (nodes, footer) = read_whole_cluster(&context, move |cluster, _| {
        let nodes: Vec<_> = asked.nodes_of(cluster).map(|node| node.name.clone()).collect();
        (nodes, csv::ports_footer(cluster, &asked))
    })
    .await?;
    let rows = stream::iter(nodes).chunks(NODES_IN_PART).then(move |nodes| {
        let (context, part) = (context.clone(), PortQuery { nodes, ..PortQuery::clone(&query) });
        async move {
            read_whole_cluster(&context, move |cluster, _| {
                entries(cluster, &part, Timestamp::now()).flat_map(csv::ports_of_node).collect()
            })
            .await
        }
    });
    let body = stream::once(ready(Ok(csv::ports_header()))).chain(rows).chain(stream::once(ready(Ok(footer))));
    Ok(csv_response(Body::from_stream(place.send(body))))
}

async fn as_json(context: Context, query: Arc<PortQuery>) -> Result<Response, Problem> {
    let place = ANSWERS.take_place().await?;
    let mut plan = surveys::run(&context, Census::new(PortQuery::clone(&query))).await?;
    plan.mark(&query, synced(&context).await?.result.active());
    let Plan { head, parts } = plan;
    let mut start = serde_json::to_vec(&head).map_err(internal)?;
    start.truncate(start.len() - END.len());

    let mut has_ports = false;
    let parts =
        stream::iter(parts).then(move |part| render(context.clone(), Arc::clone(&query), part)).map(move |text| {
            let mut text = text?;
            if !text.is_empty() && !std::mem::replace(&mut has_ports, true) {
                text[0] = b' ';
            }
            Ok::<_, Problem>(text)
        });
    let body = stream::once(ready(Ok(start))).chain(parts).chain(stream::once(ready(Ok(Vec::from(END)))));
    Ok(([(header::CONTENT_TYPE, "application/json")], Body::from_stream(place.send(body))).into_response())
}

/// Each port's entry, after a comma.
async fn render(context: Context, query: Arc<PortQuery>, part: Vec<Port>) -> Result<Vec<u8>, Problem> {
    let uses = surveys::run(&context, HolderSurvey::new(PortQuery::clone(&query), part)).await?;
    let text = tokio::task::spawn_blocking(move || {
        let mut text = Vec::new();
        for used in uses {
            text.push(b',');
            serde_json::to_writer(&mut text, &used).map_err(internal)?;
        }
        Ok(text)
    });
    text.await.map_err(internal)?
}
