//! A stand-in for the API server on loopback, and the binary as its client.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    process::Command,
};

use serde_json::{Value, json};

/// Serves until the tests end, and gives the port. `handle` gets each connection.
pub fn listen(handle: impl Fn(std::net::TcpStream) + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || listener.incoming().flatten().for_each(handle));
    port
}

/// Answers one request. `reply` gets its head, and where it has no answer the cluster is empty. A Status sets the
/// HTTP status.
pub fn answer(mut stream: impl Read + Write, reply: impl Fn(&str) -> Option<Value>) {
    let lines = BufReader::new(&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head = lines.collect::<Vec<_>>().join("\n");
    let body = reply(&head).unwrap_or(json!({"gitVersion": "v1.34.0", "metadata": {}, "items": []}));
    let (code, body) = (body["code"].as_u64().unwrap_or(200), body.to_string());
    _ = write!(stream, "HTTP/1.1 {code} \r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len());
}

/// Runs `portdrift snapshot` with this kubeconfig. Gives the snapshot, or the error.
pub fn snapshot(cluster: Value, user: Value, args: &[&str], env: &[(&str, &str)]) -> Result<Value, String> {
    document(cluster, user, &[&["snapshot"], args].concat(), env)
}

/// Runs a command that prints JSON with this kubeconfig. Gives the document, or the error.
pub fn document(cluster: Value, user: Value, args: &[&str], env: &[(&str, &str)]) -> Result<Value, String> {
    let kubeconfig = json!({
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": user}],
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, kubeconfig.to_string()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_portdrift"));
    command.env_clear().envs(env.iter().copied()).env("KUBECONFIG", file.path());
    let output = command.args(args).output().unwrap();
    serde_json::from_slice(&output.stdout).map_err(|_| String::from_utf8(output.stderr).unwrap())
}

/// A kubeconfig's cluster, served without TLS.
pub fn cluster(reply: fn(&str) -> Option<Value>) -> Value {
    json!({"server": format!("http://127.0.0.1:{}", listen(move |stream| answer(stream, reply)))})
}
