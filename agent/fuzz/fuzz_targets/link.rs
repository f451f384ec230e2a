#![no_main]

libfuzzer_sys::fuzz_target!(init: portdrift_agent_fuzz::seed("link"), |bytes: &[u8]| {
    portdrift_agent::fuzzing::link(bytes);
});
