#![no_main]

libfuzzer_sys::fuzz_target!(init: portdrift_agent_fuzz::seed("netlink"), |bytes: &[u8]| {
    portdrift_agent::fuzzing::netlink(bytes);
});
