# shellcheck shell=bash
# The hub: the bridge that joins the nodes, the certificates, and the control plane.

HUB_IP=10.77.0.1
HUB_IP6=fd77::1

# certificate NAME SUBJECT [SAN]
certificate() {
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 -subj "$2" \
    -CA "$STATE/ca.crt" -CAkey "$STATE/ca.key" -addext basicConstraints=CA:FALSE \
    ${3:+-addext "subjectAltName=$3"} -keyout "$STATE/$1.key" -out "$STATE/$1.crt" 2>/dev/null
}

# kubeconfig NAME PORT USER_YAML
kubeconfig() {
  (umask 077 && cat >"$STATE/$1.conf") <<END
apiVersion: v1
kind: Config
current-context: lab
clusters: [{name: lab, cluster: {server: "https://$(api_address):$2", certificate-authority: $STATE/ca.crt}}]
users: [{name: $1, user: $3}]
contexts: [{name: lab, context: {cluster: lab, user: $1}}]
END
}

# identity NAME SUBJECT: a client certificate and NAME.conf
identity() {
  certificate "$1" "$2"
  kubeconfig "$1" 6443 "{client-certificate: $STATE/$1.crt, client-key: $STATE/$1.key}"
}

# lossy-watch passes tokens on, as it cannot pass on a client certificate.
# lossy_identity NAME USER,UID[,GROUP]: a token and NAME.conf, which goes through lossy-watch
lossy_identity() {
  local token
  token=$(openssl rand -hex 16)
  (umask 077 && echo "$token,$2" >>"$STATE/tokens.csv")
  kubeconfig "$1" 6444 "{token: \"$token\"}"
}

make_credentials() {
  local name addresses=IP:$HUB_IP,IP:127.0.0.1,IP:10.96.0.1
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 -subj /CN=lab \
    -keyout "$STATE/ca.key" -out "$STATE/ca.crt" 2>/dev/null
  openssl ecparam -name prime256v1 -genkey -noout -out "$STATE/sa.key"
  if has_network; then addresses+=,IP:$MANAGEMENT_IP; fi
  certificate apiserver /CN=apiserver "$addresses,DNS:kubernetes.default.svc"
  identity admin /O=system:masters/CN=admin
  identity scheduler /CN=system:kube-scheduler
  identity proxy /CN=system:kube-proxy
  lossy_identity lossy-scheduler system:kube-scheduler,scheduler
  lossy_identity lossy-proxy system:kube-proxy,proxy
  for name in $(nodes); do lossy_identity "lossy-$name" "system:node:$name,$name,system:nodes"; done
  lossy_identity lossy-admin admin,admin,system:masters
}

# add_host NAME: a network namespace whose IPv6 addresses work at once
add_host() {
  ip netns add "$(netns "$1")"
  ip -n "$(netns "$1")" link set lo up
  nsenter "--net=/run/netns/$(netns "$1")" sysctl -qew net.ipv6.conf.{all,default}.accept_dad=0
}

make_hub_network() {
  add_host hub
  on hub ip link add br0 up type bridge
  on hub ip addr add $HUB_IP/24 dev br0
  if is_dual_stack; then on hub ip addr add $HUB_IP6/64 dev br0; fi
  on hub sysctl -qew net.bridge.bridge-nf-call-ip{,6}tables=0
  if has_network; then make_management_network; fi
}

start_hub() {
  make_hub_network
  make_credentials
  define_part etcd env "ETCD_UNSUPPORTED_ARCH=$(architecture)" etcd --data-dir "$STATE/etcd" --unsafe-no-fsync \
    --quota-backend-bytes 8000000000
  define_part apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$(api_address)" \
    --service-cluster-ip-range "$(families 10.96.0.0/16 fd96::/112)" --allow-privileged \
    --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction \
    --client-ca-file "$STATE/ca.crt" --token-auth-file "$STATE/tokens.csv" \
    --tls-cert-file "$STATE/apiserver.crt" --tls-private-key-file "$STATE/apiserver.key" \
    --kubelet-client-certificate "$STATE/admin.crt" --kubelet-client-key "$STATE/admin.key" \
    --kubelet-preferred-address-types InternalIP --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file "$STATE/sa.key" --service-account-signing-key-file "$STATE/sa.key"
  define_part controllers kube-controller-manager --kubeconfig "$STATE/admin.conf" --leader-elect=false \
    --service-account-private-key-file "$STATE/sa.key" --root-ca-file "$STATE/ca.crt" --secure-port 0 \
    --flex-volume-plugin-dir "$STATE/flex-volumes"
  define_part scheduler kube-scheduler --kubeconfig "$STATE/scheduler.conf" --leader-elect=false -v=2 \
    --authentication-kubeconfig "$STATE/admin.conf" --authorization-kubeconfig "$STATE/admin.conf"
  define_part lossy-watch python3 "$LAB_SOURCE/lossy_watch.py" "$STATE"
  start_part etcd
  start_part apiserver
  await "$PATIENCE" curl_api /readyz
  start_part controllers
  start_part scheduler
}

# Polling with kubectl would take the CPU that the API server needs to start.
curl_api() {
  on hub curl -fsS --max-time 5 --cacert "$STATE/ca.crt" --cert "$STATE/admin.crt" --key "$STATE/admin.key" \
    "https://$HUB_IP:6443$1"
}
