//! The entries for the answers of the container runtime and of Cilium.

use std::collections::BTreeMap;

use crate::{
    cilium::{self, array::Splitter},
    runtime::{
        grace::GraceLookup,
        grpc::decode_frame,
        messages::{
            ListContainersResponse, ListPodSandboxResponse, PodSandboxStatusResponse, StatusResponse, VersionResponse,
        },
        sandbox,
    },
};

/// A gRPC frame, read as each answer that the agent asks for.
pub fn cri(frame: &[u8]) -> bool {
    let _ = (decode_frame::<VersionResponse>(frame), decode_frame::<StatusResponse>(frame));
    let listed = decode_frame::<ListPodSandboxResponse>(frame).map(|list| list.items).unwrap_or_default();
    let mut sandboxes: BTreeMap<_, _> = listed.into_iter().map(|it| (it.id.clone(), sandbox::from_list(it))).collect();
    if let Ok(list) = decode_frame::<ListContainersResponse>(frame) {
        GraceLookup::default().apply(&list.containers, &mut sandboxes);
    }
    let status = decode_frame::<PodSandboxStatusResponse>(frame).ok();
    status.and_then(|status| sandbox::from_status(String::new(), status).ok()).is_some_and(|it| !it.ports.is_empty())
}

/// Cilium's list of Services, which arrives in pieces.
pub fn cilium(bytes: &[u8]) -> bool {
    let (mut splitter, mut all) = (Splitter::default(), Vec::new());
    let mut take = |object: &[u8]| cilium::decode_service(object, |_| true).map(|mappings| all.extend(mappings));
    let is_whole = bytes.chunks(61).all(|piece| splitter.feed(piece, &mut take).is_ok()) && splitter.finish().is_ok();
    is_whole && !cilium::without_repeats(all).is_empty()
}
