#![no_main]

libfuzzer_sys::fuzz_target!(init: portdrift_agent_fuzz::seed("xtables"), |bytes: &[u8]| {
    portdrift_agent::fuzzing::xtables(bytes);
});
