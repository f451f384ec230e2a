//! One node as the rules, the inventory, traces and the gate see it.
//!
//! Only this module sees the agent's raw scan. Every question is answered with a value or with the gap that hides it,
//! and with packed NodePorts unpacked. So an empty answer always means "none".

mod gaps;
mod index;
mod limits;
mod machine;
mod mapping_owner;
mod mappings;
mod packed_ports;
mod paths;
mod pod_network;
pub(crate) mod pod_socket;
mod programs;
mod proxy;
mod sandboxes;
mod sockets;
mod view;

pub(crate) use self::{
    mapping_owner::{MappingOwner, describe_mapping},
    mappings::PortMappings,
    packed_ports::NodePortSetup,
    paths::{FIREWALL, describe_block, describe_cause},
    pod_network::NetworkReport,
    proxy::KUBE_PROXY,
    sockets::{PortSockets, SocketOwner},
    view::NodeView,
};
