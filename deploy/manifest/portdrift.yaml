# Generated from the chart by deploy/generate. Do not edit. For Kubernetes 1.30 and later.
apiVersion: v1
kind: Namespace
metadata:
  name: portdrift
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: portdrift-controller
  namespace: "portdrift"
  labels:
    app.kubernetes.io/name: portdrift
    app.kubernetes.io/instance: "portdrift"
    app.kubernetes.io/version: "0.2.0"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: portdrift
      app.kubernetes.io/instance: "portdrift"
      app.kubernetes.io/component: controller
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9090, protocol: TCP}]
    - ports: [{port: 8080, protocol: TCP}]
      from:
        - podSelector: {}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: portdrift-agent
  namespace: "portdrift"
  labels:
    app.kubernetes.io/name: portdrift
    app.kubernetes.io/instance: "portdrift"
    app.kubernetes.io/version: "0.2.0"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: portdrift-controller
  namespace: "portdrift"
  labels:
    app.kubernetes.io/name: portdrift
    app.kubernetes.io/instance: "portdrift"
    app.kubernetes.io/version: "0.2.0"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: portdrift-ignore
  namespace: "portdrift"
  labels:
    app.kubernetes.io/name: portdrift
    app.kubernetes.io/instance: "portdrift"
    app.kubernetes.io/version: "0.2.0"
data:
  ignore.yaml: |
    ignore: []
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/instance: portdrift
    app.kubernetes.io/name: portdrift
    app.kubernetes.io/version: 0.2.0
  name: portreports.portdrift.dev
spec:
  group: portdrift.dev
  names:
    kind: PortReport
    plural: portreports
    singular: portreport
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.listenerCount
      name: Listeners
      type: integer
    - jsonPath: .status.mappingCount
      name: Mappings
      type: integer
    - jsonPath: .status.runtime.name
      name: Runtime
      type: string
    - jsonPath: .status.unread
      name: Unread
      type: string
    - jsonPath: .status.truncated
      name: Truncated
      type: boolean
    - jsonPath: .status.writtenAt
      name: Written
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: The ports really in use on one node, as its portdrift agent reads
          them.
        properties:
          spec:
            description: What the controller wants from a node's agent.
            properties:
              scanRequest:
                description: Asks for a fresh scan. The answer is the status whose
                  `observedGeneration` has caught up.
                nullable: true
                properties:
                  flow:
                    description: A TCP connection to look up in the conntrack table,
                      once for each value.
                    nullable: true
                    properties:
                      client:
                        description: The source of the first packet as it reaches
                          the node.
                        type: string
                      id:
                        description: Any new value. The answer repeats it.
                        type: string
                      server:
                        description: Its destination.
                        type: string
                    required:
                    - client
                    - id
                    - server
                    type: object
                  nonce:
                    description: Any new value, so that asking the same again is a
                      change.
                    type: string
                  ports:
                    default: []
                    description: The ports in question. They are inspected once, and
                      survive truncation until the next request.
                    items:
                      description: A port number and its protocol, written `8080/TCP`.
                      properties:
                        number:
                          maximum: 65535
                          minimum: 0
                          type: integer
                        protocol:
                          description: A transport protocol, spelt as in a pod spec.
                          type: string
                      required:
                      - number
                      - protocol
                      type: object
                    type: array
                  proxy:
                    default:
                      expected: []
                      leftOut: []
                      listed: []
                      listedGroups: []
                    description: What is wanted of kube-proxy's rules.
                    properties:
                      expected:
                        default: []
                        description: The digests that the frontends of those groups
                          should have. One that has such a digest needs no entry.
                        items:
                          minimum: 0
                          type: integer
                        type: array
                      leftOut:
                        default: []
                        description: Frontends for which several rules are right.
                          They would make their groups' sums differ for no fault.
                        items:
                          description: 'Where a Service takes traffic: a NodePort,
                            or a port of a cluster IP or an external address.'
                          properties:
                            address:
                              description: For a NodePort, the wildcard of its family.
                              type: string
                            port:
                              description: A NodePort, or the Service's own port.
                              properties:
                                number:
                                  maximum: 65535
                                  minimum: 0
                                  type: integer
                                protocol:
                                  description: A transport protocol, spelt as in a
                                    pod spec.
                                  type: string
                              required:
                              - number
                              - protocol
                              type: object
                          required:
                          - address
                          - port
                          type: object
                        type: array
                      listed:
                        default: []
                        description: Further frontends to list.
                        items:
                          description: 'Where a Service takes traffic: a NodePort,
                            or a port of a cluster IP or an external address.'
                          properties:
                            address:
                              description: For a NodePort, the wildcard of its family.
                              type: string
                            port:
                              description: A NodePort, or the Service's own port.
                              properties:
                                number:
                                  maximum: 65535
                                  minimum: 0
                                  type: integer
                                protocol:
                                  description: A transport protocol, spelt as in a
                                    pod spec.
                                  type: string
                              required:
                              - number
                              - protocol
                              type: object
                          required:
                          - address
                          - port
                          type: object
                        type: array
                      listedGroups:
                        default: []
                        description: The groups whose frontends are to be listed one
                          by one.
                        items:
                          maximum: 255
                          minimum: 0
                          type: integer
                        type: array
                    type: object
                  ranges:
                    default: []
                    description: The ranges of other nodes' pods to follow a packet
                      to.
                    items:
                      type: string
                    type: array
                  trace:
                    description: Connections to follow, once for each value.
                    nullable: true
                    properties:
                      arrivals:
                        default: []
                        description: First packets that other nodes send to this one.
                          Each is followed too.
                        items:
                          description: A packet between two hosts.
                          properties:
                            flow:
                              description: A connection's two ends, as the packets
                                between two hosts have them.
                              properties:
                                client:
                                  description: With none, any client from outside
                                    the cluster. In a request, a wildcard address
                                    stands for the node itself.
                                  nullable: true
                                  type: string
                                protocol:
                                  description: A transport protocol, spelt as in a
                                    pod spec.
                                  type: string
                                server:
                                  type: string
                              required:
                              - protocol
                              - server
                              type: object
                            frame:
                              description: How it leaves its node, inside the outer
                                packet if it has one.
                              properties:
                                exit:
                                  description: What lies behind the link.
                                  type: string
                                fixedMac:
                                  description: The next hop's MAC address, if a permanent
                                    neighbour entry gives it.
                                  nullable: true
                                  type: string
                                gateway:
                                  description: With none, it goes straight to its
                                    destination.
                                  nullable: true
                                  type: string
                                isUnanswered:
                                  description: The next hop has not answered the node's
                                    last call for its MAC address.
                                  type: boolean
                                learntMac:
                                  description: The same, if the node has learnt it.
                                  nullable: true
                                  type: string
                                link:
                                  description: The link that it leaves by.
                                  type: string
                                sender:
                                  description: The sender's address on that link.
                                  nullable: true
                                  type: string
                              required:
                              - exit
                              - link
                              type: object
                            tunnel:
                              description: The tunnel that carries it.
                              nullable: true
                              properties:
                                destination:
                                  type: string
                                destinationMac:
                                  type: string
                                link:
                                  description: The sender's device.
                                  type: string
                                source:
                                  type: string
                                sourceMac:
                                  description: Those of the frame inside.
                                  type: string
                                vni:
                                  minimum: 0
                                  type: integer
                              required:
                              - destination
                              - destinationMac
                              - link
                              - source
                              - sourceMac
                              - vni
                              type: object
                          required:
                          - flow
                          - frame
                          type: object
                        type: array
                      flows:
                        default: []
                        description: Connections that begin on this node, or that
                          come to it from outside the cluster.
                        items:
                          description: A connection's two ends, as the packets between
                            two hosts have them.
                          properties:
                            client:
                              description: With none, any client from outside the
                                cluster. In a request, a wildcard address stands for
                                the node itself.
                              nullable: true
                              type: string
                            protocol:
                              description: A transport protocol, spelt as in a pod
                                spec.
                              type: string
                            server:
                              type: string
                          required:
                          - protocol
                          - server
                          type: object
                        type: array
                      id:
                        description: Any new value. The answer repeats it.
                        type: string
                      name:
                        default: ""
                        description: The name to look for in their `/etc/hosts`.
                        type: string
                      replies:
                        default: []
                        description: Replies that other nodes send to this one. Any
                          other reply is taken to come back the way that its request
                          left.
                        items:
                          description: A packet between two hosts.
                          properties:
                            flow:
                              description: A connection's two ends, as the packets
                                between two hosts have them.
                              properties:
                                client:
                                  description: With none, any client from outside
                                    the cluster. In a request, a wildcard address
                                    stands for the node itself.
                                  nullable: true
                                  type: string
                                protocol:
                                  description: A transport protocol, spelt as in a
                                    pod spec.
                                  type: string
                                server:
                                  type: string
                              required:
                              - protocol
                              - server
                              type: object
                            frame:
                              description: How it leaves its node, inside the outer
                                packet if it has one.
                              properties:
                                exit:
                                  description: What lies behind the link.
                                  type: string
                                fixedMac:
                                  description: The next hop's MAC address, if a permanent
                                    neighbour entry gives it.
                                  nullable: true
                                  type: string
                                gateway:
                                  description: With none, it goes straight to its
                                    destination.
                                  nullable: true
                                  type: string
                                isUnanswered:
                                  description: The next hop has not answered the node's
                                    last call for its MAC address.
                                  type: boolean
                                learntMac:
                                  description: The same, if the node has learnt it.
                                  nullable: true
                                  type: string
                                link:
                                  description: The link that it leaves by.
                                  type: string
                                sender:
                                  description: The sender's address on that link.
                                  nullable: true
                                  type: string
                              required:
                              - exit
                              - link
                              type: object
                            tunnel:
                              description: The tunnel that carries it.
                              nullable: true
                              properties:
                                destination:
                                  type: string
                                destinationMac:
                                  type: string
                                link:
                                  description: The sender's device.
                                  type: string
                                source:
                                  type: string
                                sourceMac:
                                  description: Those of the frame inside.
                                  type: string
                                vni:
                                  minimum: 0
                                  type: integer
                              required:
                              - destination
                              - destinationMac
                              - link
                              - source
                              - sourceMac
                              - vni
                              type: object
                          required:
                          - flow
                          - frame
                          type: object
                        type: array
                      resolvers:
                        default: []
                        description: The UIDs of the pods whose `resolv.conf` is wanted.
                          An empty one stands for the node itself.
                        items:
                          type: string
                        type: array
                    required:
                    - id
                    type: object
                required:
                - nonce
                type: object
            type: object
          status:
            description: What the agent last read.
            nullable: true
            properties:
              agentVersion:
                default: ""
                description: The agent's release.
                type: string
              cni:
                description: The CNI network.
                nullable: true
                properties:
                  name:
                    description: The network's name.
                    type: string
                  plugins:
                    description: The `type` of each plugin in its chain.
                    items:
                      type: string
                    type: array
                  portMappings:
                    description: Whether a plugin of the chain has the `portMappings`
                      capability, without which it is given no hostPort.
                    type: boolean
                required:
                - name
                - plugins
                - portMappings
                type: object
              complete:
                description: In a truncated scan, the ports whose listeners, mappings
                  and sandboxes are all here.
                items:
                  description: A port number and its protocol, written `8080/TCP`.
                  properties:
                    number:
                      maximum: 65535
                      minimum: 0
                      type: integer
                    protocol:
                      description: A transport protocol, spelt as in a pod spec.
                      type: string
                  required:
                  - number
                  - protocol
                  type: object
                type: array
              conntrackPressure:
                description: Missing if the source `conntrack-table` found enough
                  room, or was not read.
                nullable: true
                properties:
                  level:
                    description: How short of room it is.
                    type: string
                  limit:
                    description: '`net.netfilter.nf_conntrack_max`.'
                    minimum: 0
                    type: integer
                required:
                - level
                - limit
                type: object
              deflated:
                description: A scan of more than 128 KiB, or with a long trace, stands
                  here, as JSON, deflated and in base64, and not in the fields below.
                nullable: true
                type: string
              ephemeral:
                description: The ports that outgoing connections are given.
                nullable: true
                properties:
                  range:
                    description: '`net.ipv4.ip_local_port_range`.'
                    properties:
                      first:
                        maximum: 65535
                        minimum: 0
                        type: integer
                      last:
                        maximum: 65535
                        minimum: 0
                        type: integer
                    required:
                    - first
                    - last
                    type: object
                  reserved:
                    description: '`net.ipv4.ip_local_reserved_ports`.'
                    items:
                      description: Port numbers from `first` to `last`, both included.
                      properties:
                        first:
                          maximum: 65535
                          minimum: 0
                          type: integer
                        last:
                          maximum: 65535
                          minimum: 0
                          type: integer
                      required:
                      - first
                      - last
                      type: object
                    type: array
                required:
                - range
                type: object
              flow:
                description: The answer to the last request for a flow. The first
                  write after a minute leaves it out.
                nullable: true
                properties:
                  entry:
                    description: The kernel keeps an entry only if the first packet
                      has passed all of the node's chains.
                    nullable: true
                    properties:
                      client:
                        description: The source after any masquerading.
                        type: string
                      hasReply:
                        description: A reply has reached the node.
                        type: boolean
                      server:
                        description: The destination after any translation.
                        type: string
                    required:
                    - client
                    - hasReply
                    - server
                    type: object
                  hasOtherUnfinished:
                    description: Another client's handshake with that server is unfinished.
                      Behind a NAT gateway, it may be the one asked for.
                    type: boolean
                  id:
                    description: The id of the request.
                    type: string
                  unread:
                    description: Why the table says nothing. The fields below then
                      prove nothing.
                    nullable: true
                    type: string
                required:
                - id
                type: object
              format:
                default: 0
                description: The version of this format. A reader treats a newer one
                  as a coverage gap.
                minimum: 0
                type: integer
              inspections:
                default: []
                description: |-
                  The costly dumps that the last scan request asked for. One is dropped when its port's listeners or
                  mappings change.
                items:
                  description: What the costly dumps showed of one port.
                  properties:
                    connections:
                      description: Outgoing connections that have it as their source
                        port.
                      items:
                        description: A socket that occupies a local port.
                        properties:
                          address:
                            description: The local address. An IPv4-mapped one is
                              given as IPv4.
                            type: string
                          device:
                            description: The link that it is tied to with `SO_BINDTODEVICE`.
                            nullable: true
                            type: string
                          dualStack:
                            description: Bound to `::` without `IPV6_V6ONLY`, so it
                              holds the IPv4 port too.
                            type: boolean
                          hostCgroup:
                            description: With no `process`, the cgroup that the socket
                              was made in, if that is a host service's and so no pod's.
                            nullable: true
                            type: string
                          port:
                            description: The local port.
                            properties:
                              number:
                                maximum: 65535
                                minimum: 0
                                type: integer
                              protocol:
                                description: A transport protocol, spelt as in a pod
                                  spec.
                                type: string
                            required:
                            - number
                            - protocol
                            type: object
                          process:
                            description: Missing when the owner could not be identified.
                            nullable: true
                            properties:
                              containerEngine:
                                description: '`docker` or `podman`, for a container
                                  of theirs that is in no pod.'
                                nullable: true
                                type: string
                              containerId:
                                description: The id of its container, without the
                                  runtime's prefix.
                                nullable: true
                                type: string
                              name:
                                description: The kernel's short name for it. The process
                                  chooses this text.
                                type: string
                              pid:
                                description: Its id on the node.
                                minimum: 0
                                type: integer
                              podUid:
                                description: 'The UID of its pod as the node knows
                                  it: for a static pod, the config hash.'
                                nullable: true
                                type: string
                              started:
                                description: When it started, in clock ticks since
                                  boot. Given only for a bound socket, which `ss`
                                  may not show.
                                minimum: 0
                                nullable: true
                                type: integer
                              unit:
                                description: The systemd unit of a host process.
                                nullable: true
                                type: string
                              userId:
                                description: The user whose own systemd runs its unit
                                  or its container.
                                minimum: 0
                                nullable: true
                                type: integer
                            required:
                            - name
                            - pid
                            type: object
                          state:
                            description: Whether it takes traffic, or only blocks
                              `bind`.
                            type: string
                        required:
                        - address
                        - port
                        - state
                        type: object
                      type: array
                    flows:
                      description: Tracked UDP flows to it on an address of the node.
                      items:
                        description: Tracked UDP flows that share a destination and
                          a receiver.
                        properties:
                          destination:
                            description: The address that the senders write to.
                            type: string
                          idleSeconds:
                            description: Seconds since `sender`'s last packet. A flow
                              that nobody uses hurts nobody.
                            minimum: 0
                            type: integer
                          receiver:
                            description: 'Where their packets really go: `destination`
                              itself when they are not translated.'
                            type: string
                          sender:
                            description: The sender that was heard last.
                            type: string
                          senders:
                            description: How many senders there are.
                            minimum: 0
                            type: integer
                        required:
                        - destination
                        - idleSeconds
                        - receiver
                        - sender
                        - senders
                        type: object
                      type: array
                    port:
                      description: The port in question.
                      properties:
                        number:
                          maximum: 65535
                          minimum: 0
                          type: integer
                        protocol:
                          description: A transport protocol, spelt as in a pod spec.
                          type: string
                      required:
                      - number
                      - protocol
                      type: object
                  required:
                  - port
                  type: object
                type: array
              leakedLeases:
                description: Missing if the source `ipam` found none, or was not read.
                nullable: true
                properties:
                  directory:
                    description: The folder on the node that has a file for each lease.
                    type: string
                  newest:
                    description: When the latest of these leases was written, by the
                      node's clock.
                    format: date-time
                    type: string
                  pools:
                    description: The pools that have such leases.
                    items:
                      description: The ranges from which each pod gets one address.
                      properties:
                        examples:
                          description: The lowest few of them.
                          items:
                            type: string
                          type: array
                        leaked:
                          description: How many of its leases have leaked.
                          minimum: 0
                          type: integer
                        size:
                          description: How many addresses it can give out. Missing
                            for leases in no range that the CNI configuration names.
                          minimum: 0
                          nullable: true
                          type: integer
                      required:
                      - examples
                      - leaked
                      type: object
                    type: array
                required:
                - directory
                - newest
                - pools
                type: object
              links:
                default: []
                description: The node's own links, without those of pods.
                items:
                  description: A network link.
                  properties:
                    addresses:
                      description: Without IPv6 link-local and temporary ones.
                      items:
                        type: string
                      type: array
                    mac:
                      description: Lower case, with colons.
                      nullable: true
                      type: string
                    name:
                      description: Such as `eth0`.
                      type: string
                  required:
                  - name
                  type: object
                type: array
              listenerCount:
                default: 0
                description: How many listeners there were before truncation.
                minimum: 0
                type: integer
              listeners:
                default: []
                description: Listening sockets, and TCP sockets that are only bound.
                items:
                  description: A socket that occupies a local port.
                  properties:
                    address:
                      description: The local address. An IPv4-mapped one is given
                        as IPv4.
                      type: string
                    device:
                      description: The link that it is tied to with `SO_BINDTODEVICE`.
                      nullable: true
                      type: string
                    dualStack:
                      description: Bound to `::` without `IPV6_V6ONLY`, so it holds
                        the IPv4 port too.
                      type: boolean
                    hostCgroup:
                      description: With no `process`, the cgroup that the socket was
                        made in, if that is a host service's and so no pod's.
                      nullable: true
                      type: string
                    port:
                      description: The local port.
                      properties:
                        number:
                          maximum: 65535
                          minimum: 0
                          type: integer
                        protocol:
                          description: A transport protocol, spelt as in a pod spec.
                          type: string
                      required:
                      - number
                      - protocol
                      type: object
                    process:
                      description: Missing when the owner could not be identified.
                      nullable: true
                      properties:
                        containerEngine:
                          description: '`docker` or `podman`, for a container of theirs
                            that is in no pod.'
                          nullable: true
                          type: string
                        containerId:
                          description: The id of its container, without the runtime's
                            prefix.
                          nullable: true
                          type: string
                        name:
                          description: The kernel's short name for it. The process
                            chooses this text.
                          type: string
                        pid:
                          description: Its id on the node.
                          minimum: 0
                          type: integer
                        podUid:
                          description: 'The UID of its pod as the node knows it: for
                            a static pod, the config hash.'
                          nullable: true
                          type: string
                        started:
                          description: When it started, in clock ticks since boot.
                            Given only for a bound socket, which `ss` may not show.
                          minimum: 0
                          nullable: true
                          type: integer
                        unit:
                          description: The systemd unit of a host process.
                          nullable: true
                          type: string
                        userId:
                          description: The user whose own systemd runs its unit or
                            its container.
                          minimum: 0
                          nullable: true
                          type: integer
                      required:
                      - name
                      - pid
                      type: object
                    state:
                      description: Whether it takes traffic, or only blocks `bind`.
                      type: string
                  required:
                  - address
                  - port
                  - state
                  type: object
                type: array
              mappingCount:
                default: 0
                description: How many mappings there were before truncation.
                minimum: 0
                type: integer
              mappings:
                default: []
                description: Translations of this node's ports, whether or not packets
                  reach them.
                items:
                  description: A rule that sends traffic for one of the node's ports
                    elsewhere.
                  properties:
                    address:
                      description: The address that it applies to. `0.0.0.0` or `::`
                        is every local address of that family.
                      type: string
                    datapath:
                      description: What implements it.
                      type: string
                    location:
                      description: Where to look for it, such as `nat/CNI-HOSTPORT-DNAT`.
                      type: string
                    origin:
                      description: Who it says it is for.
                      properties:
                        externalIp:
                          description: A Service's external or load balancer IP that
                            is an address of this node.
                          properties:
                            service:
                              description: '`namespace/name`, where the rule names
                                it.'
                              nullable: true
                              type: string
                          type: object
                        hostPort:
                          description: A pod's hostPort.
                          properties:
                            network:
                              description: The CNI network. Podman and nerdctl write
                                the same rules under networks of their own.
                              nullable: true
                              type: string
                            pod:
                              description: '`namespace/name`, or Cilium''s bare name.'
                              nullable: true
                              type: string
                            podUid:
                              description: The pod's UID.
                              nullable: true
                              type: string
                            sandbox:
                              description: The sandbox's id. The agent fills it in
                                from a hash when a ready sandbox has that hash.
                              nullable: true
                              type: string
                            sandboxHash:
                              description: A hash of the sandbox's id that belongs
                                to no ready sandbox that the agent knows.
                              nullable: true
                              type: string
                          type: object
                        nodePort:
                          description: A Service's NodePort.
                          properties:
                            service:
                              description: '`namespace/name`, where the rule names
                                it.'
                              nullable: true
                              type: string
                          type: object
                        other:
                          description: 'A mapping that Kubernetes did not ask for:
                            Docker''s, Antrea''s or an administrator''s.'
                          properties:
                            name:
                              description: Who made it, or the chain that it stands
                                in.
                              type: string
                          required:
                          - name
                          type: object
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    output:
                      description: Its turn for packets from the node itself. Missing
                        when none reach it.
                      nullable: true
                      properties:
                        chain:
                          description: Tells base chains apart. The order of two with
                            one priority cannot be read.
                          minimum: 0
                          type: integer
                        priority:
                          description: The priority of its base chain. Lower goes
                            first.
                          format: int32
                          type: integer
                        rank:
                          description: Its order under that base chain. Lower goes
                            first.
                          minimum: 0
                          type: integer
                      required:
                      - chain
                      - priority
                      - rank
                      type: object
                    port:
                      description: The port on the node.
                      properties:
                        number:
                          maximum: 65535
                          minimum: 0
                          type: integer
                        protocol:
                          description: A transport protocol, spelt as in a pod spec.
                          type: string
                      required:
                      - number
                      - protocol
                      type: object
                    prerouting:
                      description: Its turn for packets from outside. Missing when
                        none reach it.
                      nullable: true
                      properties:
                        chain:
                          description: Tells base chains apart. The order of two with
                            one priority cannot be read.
                          minimum: 0
                          type: integer
                        priority:
                          description: The priority of its base chain. Lower goes
                            first.
                          format: int32
                          type: integer
                        rank:
                          description: Its order under that base chain. Lower goes
                            first.
                          minimum: 0
                          type: integer
                      required:
                      - chain
                      - priority
                      - rank
                      type: object
                    removal:
                      description: For a hostPort, the arguments that make [`Mapping::program`]
                        delete it.
                      items:
                        type: string
                      type: array
                    skipsLoopback:
                      description: It leaves out loopback addresses, though `address`
                        is a wildcard.
                      type: boolean
                    target:
                      description: Where the traffic goes. Missing for a Service,
                        whose endpoints change too often to report.
                      nullable: true
                      type: string
                  required:
                  - address
                  - datapath
                  - location
                  - origin
                  - port
                  type: object
                type: array
              nodePorts:
                description: In a report, further NodePorts that nothing else on the
                  node touches. See [`Scan::unpacked`].
                items:
                  description: NodePorts that differ in nothing but their number and
                    their Service.
                  properties:
                    blocked:
                      description: What stops each of them, with no ports listed.
                      items:
                        description: One block, on each of these ports at each of
                          these addresses of the node.
                        properties:
                          addresses:
                            items:
                              type: string
                            type: array
                          block:
                            description: A rule, route or setting that stops a connection,
                              or may.
                            properties:
                              cause:
                                description: How it stops them.
                                type: string
                              dependsOn:
                                description: What decides, unless it stops everyone.
                                nullable: true
                                type: string
                              extent:
                                description: Whom it stops.
                                type: string
                              fix:
                                description: 'For a firewall rule that stops everyone:
                                  how to let only one port''s connections through.'
                                nullable: true
                                properties:
                                  obstacle:
                                    description: Why no command would open only this
                                      port.
                                    nullable: true
                                    type: string
                                  steps:
                                    description: One for each rule or policy that
                                      stops every client.
                                    items:
                                      description: One change to one chain.
                                      properties:
                                        action:
                                          description: What to do there.
                                          type: string
                                        chain:
                                          description: Such as `FORWARD`. For firewalld,
                                            the zone's chain.
                                          type: string
                                        datapath:
                                          description: The back end that holds the
                                            chain.
                                          type: string
                                        family:
                                          description: 'As nft names it: `ip`, `ip6`,
                                            `inet` or `netdev`.'
                                          type: string
                                        rule:
                                          description: The rule to delete, or to put
                                            a new one before. With none, the new rule
                                            goes last, before the policy.
                                          nullable: true
                                          properties:
                                            number:
                                              description: Its position from 1 in
                                                iptables, and its handle in native
                                                nftables.
                                              minimum: 0
                                              type: integer
                                            pattern:
                                              description: A basic regular expression
                                                for the rule as its tool lists it.
                                              type: string
                                          required:
                                          - number
                                          - pattern
                                          type: object
                                        selector:
                                          description: How a new rule knows the port's
                                            packets.
                                          type: string
                                        table:
                                          description: Such as `filter`.
                                          type: string
                                        tableHandle:
                                          description: In native nftables, the table's
                                            handle. A table that is loaded again has
                                            another.
                                          minimum: 0
                                          nullable: true
                                          type: integer
                                      required:
                                      - action
                                      - chain
                                      - datapath
                                      - family
                                      - selector
                                      - table
                                      type: object
                                    type: array
                                type: object
                              notJudged:
                                description: It depends on something that portdrift
                                  does not judge at all, such as a tc program. That
                                  is no gap.
                                type: boolean
                              rule:
                                description: Its place in netfilter.
                                nullable: true
                                properties:
                                  afterNat:
                                    description: The packet had been translated when
                                      the rule saw it.
                                    type: boolean
                                  chain:
                                    description: Such as `FORWARD`.
                                    type: string
                                  datapath:
                                    description: The back end that holds it.
                                    type: string
                                  family:
                                    description: 'As nft names it: `ip`, `ip6`, `inet`
                                      or `netdev`.'
                                    type: string
                                  forwarded:
                                    description: The packet was being forwarded.
                                    type: boolean
                                  isPolicy:
                                    description: It is the chain's policy, and no
                                      rule.
                                    type: boolean
                                  owner:
                                    description: The program that keeps it.
                                    type: string
                                  reply:
                                    description: The packet was the server's reply.
                                    type: boolean
                                  table:
                                    description: Such as `filter`.
                                    type: string
                                  tunnelPort:
                                    description: The packet was the outer one of a
                                      tunnel, and had this UDP port.
                                    maximum: 65535
                                    minimum: 0
                                    nullable: true
                                    type: integer
                                required:
                                - chain
                                - datapath
                                - family
                                - owner
                                - table
                                type: object
                              text:
                                description: Where it stands and what it says, as
                                  its own tool prints it.
                                type: string
                              undo:
                                description: The command that undoes a route or a
                                  setting.
                                items:
                                  type: string
                                type: array
                            required:
                            - cause
                            - extent
                            - text
                            type: object
                          ports:
                            items:
                              description: A port number and its protocol, written
                                `8080/TCP`.
                              properties:
                                number:
                                  maximum: 65535
                                  minimum: 0
                                  type: integer
                                protocol:
                                  description: A transport protocol, spelt as in a
                                    pod spec.
                                  type: string
                              required:
                              - number
                              - protocol
                              type: object
                            type: array
                        required:
                        - addresses
                        - block
                        - ports
                        type: object
                      type: array
                    mappings:
                      description: The mappings that each has, with the port number
                        0.
                      items:
                        description: A rule that sends traffic for one of the node's
                          ports elsewhere.
                        properties:
                          address:
                            description: The address that it applies to. `0.0.0.0`
                              or `::` is every local address of that family.
                            type: string
                          datapath:
                            description: What implements it.
                            type: string
                          location:
                            description: Where to look for it, such as `nat/CNI-HOSTPORT-DNAT`.
                            type: string
                          origin:
                            description: Who it says it is for.
                            properties:
                              externalIp:
                                description: A Service's external or load balancer
                                  IP that is an address of this node.
                                properties:
                                  service:
                                    description: '`namespace/name`, where the rule
                                      names it.'
                                    nullable: true
                                    type: string
                                type: object
                              hostPort:
                                description: A pod's hostPort.
                                properties:
                                  network:
                                    description: The CNI network. Podman and nerdctl
                                      write the same rules under networks of their
                                      own.
                                    nullable: true
                                    type: string
                                  pod:
                                    description: '`namespace/name`, or Cilium''s bare
                                      name.'
                                    nullable: true
                                    type: string
                                  podUid:
                                    description: The pod's UID.
                                    nullable: true
                                    type: string
                                  sandbox:
                                    description: The sandbox's id. The agent fills
                                      it in from a hash when a ready sandbox has that
                                      hash.
                                    nullable: true
                                    type: string
                                  sandboxHash:
                                    description: A hash of the sandbox's id that belongs
                                      to no ready sandbox that the agent knows.
                                    nullable: true
                                    type: string
                                type: object
                              nodePort:
                                description: A Service's NodePort.
                                properties:
                                  service:
                                    description: '`namespace/name`, where the rule
                                      names it.'
                                    nullable: true
                                    type: string
                                type: object
                              other:
                                description: 'A mapping that Kubernetes did not ask
                                  for: Docker''s, Antrea''s or an administrator''s.'
                                properties:
                                  name:
                                    description: Who made it, or the chain that it
                                      stands in.
                                    type: string
                                required:
                                - name
                                type: object
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          output:
                            description: Its turn for packets from the node itself.
                              Missing when none reach it.
                            nullable: true
                            properties:
                              chain:
                                description: Tells base chains apart. The order of
                                  two with one priority cannot be read.
                                minimum: 0
                                type: integer
                              priority:
                                description: The priority of its base chain. Lower
                                  goes first.
                                format: int32
                                type: integer
                              rank:
                                description: Its order under that base chain. Lower
                                  goes first.
                                minimum: 0
                                type: integer
                            required:
                            - chain
                            - priority
                            - rank
                            type: object
                          port:
                            description: The port on the node.
                            properties:
                              number:
                                maximum: 65535
                                minimum: 0
                                type: integer
                              protocol:
                                description: A transport protocol, spelt as in a pod
                                  spec.
                                type: string
                            required:
                            - number
                            - protocol
                            type: object
                          prerouting:
                            description: Its turn for packets from outside. Missing
                              when none reach it.
                            nullable: true
                            properties:
                              chain:
                                description: Tells base chains apart. The order of
                                  two with one priority cannot be read.
                                minimum: 0
                                type: integer
                              priority:
                                description: The priority of its base chain. Lower
                                  goes first.
                                format: int32
                                type: integer
                              rank:
                                description: Its order under that base chain. Lower
                                  goes first.
                                minimum: 0
                                type: integer
                            required:
                            - chain
                            - priority
                            - rank
                            type: object
                          removal:
                            description: For a hostPort, the arguments that make [`Mapping::program`]
                              delete it.
                            items:
                              type: string
                            type: array
                          skipsLoopback:
                            description: It leaves out loopback addresses, though
                              `address` is a wildcard.
                            type: boolean
                          target:
                            description: Where the traffic goes. Missing for a Service,
                              whose endpoints change too often to report.
                            nullable: true
                            type: string
                        required:
                        - address
                        - datapath
                        - location
                        - origin
                        - port
                        type: object
                      type: array
                    ports:
                      description: Which they are.
                      properties:
                        bits:
                          description: In base64.
                          type: string
                        first:
                          description: The number that the lowest bit of the first
                            byte stands for.
                          maximum: 65535
                          minimum: 0
                          type: integer
                        protocol:
                          description: A transport protocol, spelt as in a pod spec.
                          type: string
                      required:
                      - bits
                      - first
                      - protocol
                      type: object
                  required:
                  - ports
                  type: object
                type: array
              observedGeneration:
                default: 0
                description: The report's generation when this scan began.
                format: int64
                type: integer
              paths:
                description: The firewall, the routes and the pods' sockets.
                properties:
                  addresses:
                    default: []
                    description: The addresses at which a port on a wildcard was followed.
                      Any other port was followed at its own address.
                    items:
                      type: string
                    type: array
                  blocked:
                    description: What stops connections to mapped ports and listeners.
                    items:
                      description: One block, on each of these ports at each of these
                        addresses of the node.
                      properties:
                        addresses:
                          items:
                            type: string
                          type: array
                        block:
                          description: A rule, route or setting that stops a connection,
                            or may.
                          properties:
                            cause:
                              description: How it stops them.
                              type: string
                            dependsOn:
                              description: What decides, unless it stops everyone.
                              nullable: true
                              type: string
                            extent:
                              description: Whom it stops.
                              type: string
                            fix:
                              description: 'For a firewall rule that stops everyone:
                                how to let only one port''s connections through.'
                              nullable: true
                              properties:
                                obstacle:
                                  description: Why no command would open only this
                                    port.
                                  nullable: true
                                  type: string
                                steps:
                                  description: One for each rule or policy that stops
                                    every client.
                                  items:
                                    description: One change to one chain.
                                    properties:
                                      action:
                                        description: What to do there.
                                        type: string
                                      chain:
                                        description: Such as `FORWARD`. For firewalld,
                                          the zone's chain.
                                        type: string
                                      datapath:
                                        description: The back end that holds the chain.
                                        type: string
                                      family:
                                        description: 'As nft names it: `ip`, `ip6`,
                                          `inet` or `netdev`.'
                                        type: string
                                      rule:
                                        description: The rule to delete, or to put
                                          a new one before. With none, the new rule
                                          goes last, before the policy.
                                        nullable: true
                                        properties:
                                          number:
                                            description: Its position from 1 in iptables,
                                              and its handle in native nftables.
                                            minimum: 0
                                            type: integer
                                          pattern:
                                            description: A basic regular expression
                                              for the rule as its tool lists it.
                                            type: string
                                        required:
                                        - number
                                        - pattern
                                        type: object
                                      selector:
                                        description: How a new rule knows the port's
                                          packets.
                                        type: string
                                      table:
                                        description: Such as `filter`.
                                        type: string
                                      tableHandle:
                                        description: In native nftables, the table's
                                          handle. A table that is loaded again has
                                          another.
                                        minimum: 0
                                        nullable: true
                                        type: integer
                                    required:
                                    - action
                                    - chain
                                    - datapath
                                    - family
                                    - selector
                                    - table
                                    type: object
                                  type: array
                              type: object
                            notJudged:
                              description: It depends on something that portdrift
                                does not judge at all, such as a tc program. That
                                is no gap.
                              type: boolean
                            rule:
                              description: Its place in netfilter.
                              nullable: true
                              properties:
                                afterNat:
                                  description: The packet had been translated when
                                    the rule saw it.
                                  type: boolean
                                chain:
                                  description: Such as `FORWARD`.
                                  type: string
                                datapath:
                                  description: The back end that holds it.
                                  type: string
                                family:
                                  description: 'As nft names it: `ip`, `ip6`, `inet`
                                    or `netdev`.'
                                  type: string
                                forwarded:
                                  description: The packet was being forwarded.
                                  type: boolean
                                isPolicy:
                                  description: It is the chain's policy, and no rule.
                                  type: boolean
                                owner:
                                  description: The program that keeps it.
                                  type: string
                                reply:
                                  description: The packet was the server's reply.
                                  type: boolean
                                table:
                                  description: Such as `filter`.
                                  type: string
                                tunnelPort:
                                  description: The packet was the outer one of a tunnel,
                                    and had this UDP port.
                                  maximum: 65535
                                  minimum: 0
                                  nullable: true
                                  type: integer
                              required:
                              - chain
                              - datapath
                              - family
                              - owner
                              - table
                              type: object
                            text:
                              description: Where it stands and what it says, as its
                                own tool prints it.
                              type: string
                            undo:
                              description: The command that undoes a route or a setting.
                              items:
                                type: string
                              type: array
                          required:
                          - cause
                          - extent
                          - text
                          type: object
                        ports:
                          items:
                            description: A port number and its protocol, written `8080/TCP`.
                            properties:
                              number:
                                maximum: 65535
                                minimum: 0
                                type: integer
                              protocol:
                                description: A transport protocol, spelt as in a pod
                                  spec.
                                type: string
                            required:
                            - number
                            - protocol
                            type: object
                          type: array
                      required:
                      - addresses
                      - block
                      - ports
                      type: object
                    type: array
                  captures:
                    description: hostPort rules that take traffic which is not for
                      the node.
                    items:
                      description: A hostPort rule that takes traffic which is not
                        for the node.
                      properties:
                        port:
                          description: The hostPort.
                          properties:
                            number:
                              maximum: 65535
                              minimum: 0
                              type: integer
                            protocol:
                              description: A transport protocol, spelt as in a pod
                                spec.
                              type: string
                          required:
                          - number
                          - protocol
                          type: object
                        serviceAddresses:
                          description: The Services' addresses that it takes, up to
                            8. With none, it takes what passes through the node.
                          items:
                            type: string
                          type: array
                        target:
                          description: Where the rule sends the traffic.
                          type: string
                        text:
                          description: The rule, as its own tool prints it.
                          type: string
                      required:
                      - port
                      - target
                      - text
                      type: object
                    type: array
                  fullQueues:
                    description: The ports of the node's own listeners whose accept
                      queue is full.
                    items:
                      description: A port number and its protocol, written `8080/TCP`.
                      properties:
                        number:
                          maximum: 65535
                          minimum: 0
                          type: integer
                        protocol:
                          description: A transport protocol, spelt as in a pod spec.
                          type: string
                      required:
                      - number
                      - protocol
                      type: object
                    type: array
                  podGateways:
                    description: The node's own addresses on its pods' links, which
                      the list of links leaves out.
                    items:
                      type: string
                    type: array
                  podNetwork:
                    description: What became of the pods' typical connections. An
                      agent of an earlier release does not follow them.
                    nullable: true
                    properties:
                      blocks:
                        description: The ranges that a routing daemon keeps a blackhole
                          route for. Calico marks a node's own blocks in this way.
                        items:
                          type: string
                        type: array
                      egress:
                        description: How pods' connections leave the cluster, for
                          each family in which the node has a pod.
                        items:
                          description: How pods' connections of one family leave the
                            cluster.
                          properties:
                            block:
                              description: What stops them, if the way is `stopped`.
                              nullable: true
                              properties:
                                cause:
                                  description: How it stops them.
                                  type: string
                                dependsOn:
                                  description: What decides, unless it stops everyone.
                                  nullable: true
                                  type: string
                                extent:
                                  description: Whom it stops.
                                  type: string
                                fix:
                                  description: 'For a firewall rule that stops everyone:
                                    how to let only one port''s connections through.'
                                  nullable: true
                                  properties:
                                    obstacle:
                                      description: Why no command would open only
                                        this port.
                                      nullable: true
                                      type: string
                                    steps:
                                      description: One for each rule or policy that
                                        stops every client.
                                      items:
                                        description: One change to one chain.
                                        properties:
                                          action:
                                            description: What to do there.
                                            type: string
                                          chain:
                                            description: Such as `FORWARD`. For firewalld,
                                              the zone's chain.
                                            type: string
                                          datapath:
                                            description: The back end that holds the
                                              chain.
                                            type: string
                                          family:
                                            description: 'As nft names it: `ip`, `ip6`,
                                              `inet` or `netdev`.'
                                            type: string
                                          rule:
                                            description: The rule to delete, or to
                                              put a new one before. With none, the
                                              new rule goes last, before the policy.
                                            nullable: true
                                            properties:
                                              number:
                                                description: Its position from 1 in
                                                  iptables, and its handle in native
                                                  nftables.
                                                minimum: 0
                                                type: integer
                                              pattern:
                                                description: A basic regular expression
                                                  for the rule as its tool lists it.
                                                type: string
                                            required:
                                            - number
                                            - pattern
                                            type: object
                                          selector:
                                            description: How a new rule knows the
                                              port's packets.
                                            type: string
                                          table:
                                            description: Such as `filter`.
                                            type: string
                                          tableHandle:
                                            description: In native nftables, the table's
                                              handle. A table that is loaded again
                                              has another.
                                            minimum: 0
                                            nullable: true
                                            type: integer
                                        required:
                                        - action
                                        - chain
                                        - datapath
                                        - family
                                        - selector
                                        - table
                                        type: object
                                      type: array
                                  type: object
                                notJudged:
                                  description: It depends on something that portdrift
                                    does not judge at all, such as a tc program. That
                                    is no gap.
                                  type: boolean
                                rule:
                                  description: Its place in netfilter.
                                  nullable: true
                                  properties:
                                    afterNat:
                                      description: The packet had been translated
                                        when the rule saw it.
                                      type: boolean
                                    chain:
                                      description: Such as `FORWARD`.
                                      type: string
                                    datapath:
                                      description: The back end that holds it.
                                      type: string
                                    family:
                                      description: 'As nft names it: `ip`, `ip6`,
                                        `inet` or `netdev`.'
                                      type: string
                                    forwarded:
                                      description: The packet was being forwarded.
                                      type: boolean
                                    isPolicy:
                                      description: It is the chain's policy, and no
                                        rule.
                                      type: boolean
                                    owner:
                                      description: The program that keeps it.
                                      type: string
                                    reply:
                                      description: The packet was the server's reply.
                                      type: boolean
                                    table:
                                      description: Such as `filter`.
                                      type: string
                                    tunnelPort:
                                      description: The packet was the outer one of
                                        a tunnel, and had this UDP port.
                                      maximum: 65535
                                      minimum: 0
                                      nullable: true
                                      type: integer
                                  required:
                                  - chain
                                  - datapath
                                  - family
                                  - owner
                                  - table
                                  type: object
                                text:
                                  description: Where it stands and what it says, as
                                    its own tool prints it.
                                  type: string
                                undo:
                                  description: The command that undoes a route or
                                    a setting.
                                  items:
                                    type: string
                                  type: array
                              required:
                              - cause
                              - extent
                              - text
                              type: object
                            family:
                              description: An address family.
                              type: string
                            way:
                              description: What becomes of a connection to a host
                                outside the cluster, from the best outcome to the
                                worst.
                              type: string
                          required:
                          - family
                          - way
                          type: object
                        type: array
                      faults:
                        description: What stops the typical connections.
                        items:
                          description: One thing that stops pods' connections.
                          properties:
                            block:
                              description: If it does not stop everyone, the connections
                                work only while a neighbour remembers a MAC address.
                              properties:
                                cause:
                                  description: How it stops them.
                                  type: string
                                dependsOn:
                                  description: What decides, unless it stops everyone.
                                  nullable: true
                                  type: string
                                extent:
                                  description: Whom it stops.
                                  type: string
                                fix:
                                  description: 'For a firewall rule that stops everyone:
                                    how to let only one port''s connections through.'
                                  nullable: true
                                  properties:
                                    obstacle:
                                      description: Why no command would open only
                                        this port.
                                      nullable: true
                                      type: string
                                    steps:
                                      description: One for each rule or policy that
                                        stops every client.
                                      items:
                                        description: One change to one chain.
                                        properties:
                                          action:
                                            description: What to do there.
                                            type: string
                                          chain:
                                            description: Such as `FORWARD`. For firewalld,
                                              the zone's chain.
                                            type: string
                                          datapath:
                                            description: The back end that holds the
                                              chain.
                                            type: string
                                          family:
                                            description: 'As nft names it: `ip`, `ip6`,
                                              `inet` or `netdev`.'
                                            type: string
                                          rule:
                                            description: The rule to delete, or to
                                              put a new one before. With none, the
                                              new rule goes last, before the policy.
                                            nullable: true
                                            properties:
                                              number:
                                                description: Its position from 1 in
                                                  iptables, and its handle in native
                                                  nftables.
                                                minimum: 0
                                                type: integer
                                              pattern:
                                                description: A basic regular expression
                                                  for the rule as its tool lists it.
                                                type: string
                                            required:
                                            - number
                                            - pattern
                                            type: object
                                          selector:
                                            description: How a new rule knows the
                                              port's packets.
                                            type: string
                                          table:
                                            description: Such as `filter`.
                                            type: string
                                          tableHandle:
                                            description: In native nftables, the table's
                                              handle. A table that is loaded again
                                              has another.
                                            minimum: 0
                                            nullable: true
                                            type: integer
                                        required:
                                        - action
                                        - chain
                                        - datapath
                                        - family
                                        - selector
                                        - table
                                        type: object
                                      type: array
                                  type: object
                                notJudged:
                                  description: It depends on something that portdrift
                                    does not judge at all, such as a tc program. That
                                    is no gap.
                                  type: boolean
                                rule:
                                  description: Its place in netfilter.
                                  nullable: true
                                  properties:
                                    afterNat:
                                      description: The packet had been translated
                                        when the rule saw it.
                                      type: boolean
                                    chain:
                                      description: Such as `FORWARD`.
                                      type: string
                                    datapath:
                                      description: The back end that holds it.
                                      type: string
                                    family:
                                      description: 'As nft names it: `ip`, `ip6`,
                                        `inet` or `netdev`.'
                                      type: string
                                    forwarded:
                                      description: The packet was being forwarded.
                                      type: boolean
                                    isPolicy:
                                      description: It is the chain's policy, and no
                                        rule.
                                      type: boolean
                                    owner:
                                      description: The program that keeps it.
                                      type: string
                                    reply:
                                      description: The packet was the server's reply.
                                      type: boolean
                                    table:
                                      description: Such as `filter`.
                                      type: string
                                    tunnelPort:
                                      description: The packet was the outer one of
                                        a tunnel, and had this UDP port.
                                      maximum: 65535
                                      minimum: 0
                                      nullable: true
                                      type: integer
                                  required:
                                  - chain
                                  - datapath
                                  - family
                                  - owner
                                  - table
                                  type: object
                                text:
                                  description: Where it stands and what it says, as
                                    its own tool prints it.
                                  type: string
                                undo:
                                  description: The command that undoes a route or
                                    a setting.
                                  items:
                                    type: string
                                  type: array
                              required:
                              - cause
                              - extent
                              - text
                              type: object
                            flows:
                              description: The connections that it stops.
                              items:
                                description: A typical connection of a pod.
                                type: string
                              type: array
                            peer:
                              description: The address that stood for a pod of another
                                node. The agent cannot know that it is one.
                              nullable: true
                              type: string
                            pods:
                              description: The addresses of the pods that it hurts.
                              items:
                                type: string
                              type: array
                            port:
                              description: Set if it is a firewall rule that stops
                                only this one of the ports that were tried.
                              nullable: true
                              properties:
                                number:
                                  maximum: 65535
                                  minimum: 0
                                  type: integer
                                protocol:
                                  description: A transport protocol, spelt as in a
                                    pod spec.
                                  type: string
                              required:
                              - number
                              - protocol
                              type: object
                          required:
                          - block
                          - flows
                          - pods
                          type: object
                        type: array
                      notJudged:
                        description: Something on the way of those connections that
                          is not read, such as a tc program.
                        nullable: true
                        type: string
                      tunnels:
                        description: The node's VXLAN devices.
                        items:
                          description: A VXLAN device, as its peers must address it.
                          properties:
                            address:
                              description: Its own address, which peers use as a next
                                hop.
                              nullable: true
                              type: string
                            isUp:
                              type: boolean
                            link:
                              type: string
                            local:
                              description: The source of its outer packets, if it
                                has a fixed one.
                              nullable: true
                              type: string
                            mac:
                              type: string
                            port:
                              maximum: 65535
                              minimum: 0
                              type: integer
                            vni:
                              minimum: 0
                              type: integer
                          required:
                          - isUp
                          - link
                          - mac
                          - port
                          - vni
                          type: object
                        type: array
                      underlay:
                        description: How a tunnel's outer packets go, for each family
                          of pods whose nearest peer is in the node's own subnet.
                        items:
                          description: How a tunnel's outer packets go to a node in
                            the same subnet.
                          properties:
                            detour:
                              description: Set if they go by this gateway, and not
                                straight to that node.
                              nullable: true
                              type: string
                            family:
                              description: That of the pods whose packets it carries.
                              type: string
                          required:
                          - family
                          type: object
                        type: array
                      unread:
                        description: Why some of them could not be followed.
                        nullable: true
                        type: string
                    type: object
                  pods:
                    description: The sockets of the pods that mappings lead to.
                    items:
                      description: The listeners in one pod's own network.
                      properties:
                        address:
                          description: The pod's address.
                          type: string
                        forwards:
                          description: It shows signs of translating or forwarding
                            traffic itself.
                          type: boolean
                        hasMesh:
                          description: A mesh's proxy listens in it.
                          type: boolean
                        listeners:
                          description: In order of port.
                          items:
                            description: A listener in a pod's own network.
                            properties:
                              address:
                                description: '`::` counts as both families, unless
                                  `ipv6Only` is set.'
                                type: string
                              ipv4Unknown:
                                description: It is on `::`, and could not be asked
                                  about that. Only the answer to a trace says so.
                                type: boolean
                              ipv6Only:
                                description: It is known to have `IPV6_V6ONLY`.
                                type: boolean
                              loopbackOnly:
                                description: It is known to be bound to the link `lo`,
                                  so only the pod itself can connect.
                                type: boolean
                              overflows:
                                description: 'Its accept queue is full. Where the
                                  limit is unknown: connections wait in it, and the
                                  pod has turned some away.'
                                type: boolean
                              port:
                                description: The port in the pod.
                                properties:
                                  number:
                                    maximum: 65535
                                    minimum: 0
                                    type: integer
                                  protocol:
                                    description: A transport protocol, spelt as in
                                      a pod spec.
                                    type: string
                                required:
                                - number
                                - protocol
                                type: object
                            required:
                            - address
                            - port
                            type: object
                          type: array
                        ports:
                          description: The ports that mappings lead to. Every listener
                            on them is listed, and a few on others.
                          items:
                            description: A port number and its protocol, written `8080/TCP`.
                            properties:
                              number:
                                maximum: 65535
                                minimum: 0
                                type: integer
                              protocol:
                                description: A transport protocol, spelt as in a pod
                                  spec.
                                type: string
                            required:
                            - number
                            - protocol
                            type: object
                          type: array
                      required:
                      - address
                      - ports
                      type: object
                    type: array
                  traced:
                    description: The answer to the last request for a trace. It stays
                      for about a minute.
                    nullable: true
                    properties:
                      hasMoreTargets:
                        description: The Service has further endpoints, which were
                          not followed.
                        type: boolean
                      id:
                        description: The id of the request.
                        type: string
                      legs:
                        default: []
                        description: One for each place that a connection may be sent
                          to.
                        items:
                          description: What one node does with a connection to one
                            target.
                          properties:
                            arrival:
                              description: Which of the request's arrivals it begins
                                with. With none, it begins with the client.
                              nullable: true
                              properties:
                                flow:
                                  description: A connection's two ends, as the packets
                                    between two hosts have them.
                                  properties:
                                    client:
                                      description: With none, any client from outside
                                        the cluster. In a request, a wildcard address
                                        stands for the node itself.
                                      nullable: true
                                      type: string
                                    protocol:
                                      description: A transport protocol, spelt as
                                        in a pod spec.
                                      type: string
                                    server:
                                      type: string
                                  required:
                                  - protocol
                                  - server
                                  type: object
                                frame:
                                  description: How it leaves its node, inside the
                                    outer packet if it has one.
                                  properties:
                                    exit:
                                      description: What lies behind the link.
                                      type: string
                                    fixedMac:
                                      description: The next hop's MAC address, if
                                        a permanent neighbour entry gives it.
                                      nullable: true
                                      type: string
                                    gateway:
                                      description: With none, it goes straight to
                                        its destination.
                                      nullable: true
                                      type: string
                                    isUnanswered:
                                      description: The next hop has not answered the
                                        node's last call for its MAC address.
                                      type: boolean
                                    learntMac:
                                      description: The same, if the node has learnt
                                        it.
                                      nullable: true
                                      type: string
                                    link:
                                      description: The link that it leaves by.
                                      type: string
                                    sender:
                                      description: The sender's address on that link.
                                      nullable: true
                                      type: string
                                  required:
                                  - exit
                                  - link
                                  type: object
                                tunnel:
                                  description: The tunnel that carries it.
                                  nullable: true
                                  properties:
                                    destination:
                                      type: string
                                    destinationMac:
                                      type: string
                                    link:
                                      description: The sender's device.
                                      type: string
                                    source:
                                      type: string
                                    sourceMac:
                                      description: Those of the frame inside.
                                      type: string
                                    vni:
                                      minimum: 0
                                      type: integer
                                  required:
                                  - destination
                                  - destinationMac
                                  - link
                                  - source
                                  - sourceMac
                                  - vni
                                  type: object
                              required:
                              - flow
                              - frame
                              type: object
                            bottleneck:
                              description: The node's link that takes the smallest
                                packets.
                              nullable: true
                              properties:
                                link:
                                  description: The link's name.
                                  type: string
                                mtu:
                                  description: The link's own MTU.
                                  minimum: 0
                                  type: integer
                                room:
                                  description: The link's MTU, less what a tunnel
                                    adds to each packet.
                                  minimum: 0
                                  type: integer
                              required:
                              - link
                              - mtu
                              - room
                              type: object
                            dependsOn:
                              description: What decides whether any connection goes
                                to this target, if that cannot be read.
                              nullable: true
                              type: string
                            flow:
                              description: The connection, as it was asked about or
                                as it arrives.
                              properties:
                                client:
                                  description: With none, any client from outside
                                    the cluster. In a request, a wildcard address
                                    stands for the node itself.
                                  nullable: true
                                  type: string
                                protocol:
                                  description: A transport protocol, spelt as in a
                                    pod spec.
                                  type: string
                                server:
                                  type: string
                              required:
                              - protocol
                              - server
                              type: object
                            foreignRule:
                              description: The rule that translates it, unless that
                                is kube-proxy's or a hostPort's.
                              nullable: true
                              type: string
                            podMtus:
                              description: The MTU of each pod that it begins or ends
                                in.
                              items:
                                minimum: 0
                                type: integer
                              type: array
                            steps:
                              description: In the kernel's order.
                              items:
                                description: One thing that a node does with a packet.
                                properties:
                                  attach:
                                    description: It goes into a pod by the node's
                                      end of the pod's link, which may be a port of
                                      a bridge.
                                    properties:
                                      bridge:
                                        nullable: true
                                        type: string
                                      link:
                                        type: string
                                    required:
                                    - link
                                    type: object
                                  detach:
                                    description: It comes out of a pod, by the node's
                                      end of the pod's link.
                                    properties:
                                      bridge:
                                        nullable: true
                                        type: string
                                      link:
                                        type: string
                                    required:
                                    - link
                                    type: object
                                  enter:
                                    description: It comes in by a link.
                                    properties:
                                      link:
                                        type: string
                                    required:
                                    - link
                                    type: object
                                  filter:
                                    description: It has passed the chains of forwarded
                                      or of local traffic.
                                    type: object
                                  leave:
                                    description: It leaves for another host.
                                    properties:
                                      flow:
                                        description: A connection's two ends, as the
                                          packets between two hosts have them.
                                        properties:
                                          client:
                                            description: With none, any client from
                                              outside the cluster. In a request, a
                                              wildcard address stands for the node
                                              itself.
                                            nullable: true
                                            type: string
                                          protocol:
                                            description: A transport protocol, spelt
                                              as in a pod spec.
                                            type: string
                                          server:
                                            type: string
                                        required:
                                        - protocol
                                        - server
                                        type: object
                                      frame:
                                        description: How it leaves its node, inside
                                          the outer packet if it has one.
                                        properties:
                                          exit:
                                            description: What lies behind the link.
                                            type: string
                                          fixedMac:
                                            description: The next hop's MAC address,
                                              if a permanent neighbour entry gives
                                              it.
                                            nullable: true
                                            type: string
                                          gateway:
                                            description: With none, it goes straight
                                              to its destination.
                                            nullable: true
                                            type: string
                                          isUnanswered:
                                            description: The next hop has not answered
                                              the node's last call for its MAC address.
                                            type: boolean
                                          learntMac:
                                            description: The same, if the node has
                                              learnt it.
                                            nullable: true
                                            type: string
                                          link:
                                            description: The link that it leaves by.
                                            type: string
                                          sender:
                                            description: The sender's address on that
                                              link.
                                            nullable: true
                                            type: string
                                        required:
                                        - exit
                                        - link
                                        type: object
                                      tunnel:
                                        description: The tunnel that carries it.
                                        nullable: true
                                        properties:
                                          destination:
                                            type: string
                                          destinationMac:
                                            type: string
                                          link:
                                            description: The sender's device.
                                            type: string
                                          source:
                                            type: string
                                          sourceMac:
                                            description: Those of the frame inside.
                                            type: string
                                          vni:
                                            minimum: 0
                                            type: integer
                                        required:
                                        - destination
                                        - destinationMac
                                        - link
                                        - source
                                        - sourceMac
                                        - vni
                                        type: object
                                    required:
                                    - flow
                                    - frame
                                    type: object
                                  masquerade:
                                    description: Its source is changed.
                                    properties:
                                      source:
                                        type: string
                                    required:
                                    - source
                                    type: object
                                  reply:
                                    description: The steps that follow are those of
                                      the reply. `sent` is what the request said of
                                      it, if anything.
                                    properties:
                                      sent:
                                        description: A packet between two hosts.
                                        nullable: true
                                        properties:
                                          flow:
                                            description: A connection's two ends,
                                              as the packets between two hosts have
                                              them.
                                            properties:
                                              client:
                                                description: With none, any client
                                                  from outside the cluster. In a request,
                                                  a wildcard address stands for the
                                                  node itself.
                                                nullable: true
                                                type: string
                                              protocol:
                                                description: A transport protocol,
                                                  spelt as in a pod spec.
                                                type: string
                                              server:
                                                type: string
                                            required:
                                            - protocol
                                            - server
                                            type: object
                                          frame:
                                            description: How it leaves its node, inside
                                              the outer packet if it has one.
                                            properties:
                                              exit:
                                                description: What lies behind the
                                                  link.
                                                type: string
                                              fixedMac:
                                                description: The next hop's MAC address,
                                                  if a permanent neighbour entry gives
                                                  it.
                                                nullable: true
                                                type: string
                                              gateway:
                                                description: With none, it goes straight
                                                  to its destination.
                                                nullable: true
                                                type: string
                                              isUnanswered:
                                                description: The next hop has not
                                                  answered the node's last call for
                                                  its MAC address.
                                                type: boolean
                                              learntMac:
                                                description: The same, if the node
                                                  has learnt it.
                                                nullable: true
                                                type: string
                                              link:
                                                description: The link that it leaves
                                                  by.
                                                type: string
                                              sender:
                                                description: The sender's address
                                                  on that link.
                                                nullable: true
                                                type: string
                                            required:
                                            - exit
                                            - link
                                            type: object
                                          tunnel:
                                            description: The tunnel that carries it.
                                            nullable: true
                                            properties:
                                              destination:
                                                type: string
                                              destinationMac:
                                                type: string
                                              link:
                                                description: The sender's device.
                                                type: string
                                              source:
                                                type: string
                                              sourceMac:
                                                description: Those of the frame inside.
                                                type: string
                                              vni:
                                                minimum: 0
                                                type: integer
                                            required:
                                            - destination
                                            - destinationMac
                                            - link
                                            - source
                                            - sourceMac
                                            - vni
                                            type: object
                                        required:
                                        - flow
                                        - frame
                                        type: object
                                    type: object
                                  route:
                                    description: It is routed to a link, or with none
                                      to the node itself.
                                    properties:
                                      gateway:
                                        nullable: true
                                        type: string
                                      link:
                                        nullable: true
                                        type: string
                                    type: object
                                  send:
                                    description: The node itself sends it, from this
                                      address.
                                    properties:
                                      source:
                                        type: string
                                    required:
                                    - source
                                    type: object
                                  stop:
                                    description: Something stops it here, or may.
                                      Only a block that stops everyone is sure to
                                      be the last step.
                                    properties:
                                      cause:
                                        description: How it stops them.
                                        type: string
                                      dependsOn:
                                        description: What decides, unless it stops
                                          everyone.
                                        nullable: true
                                        type: string
                                      extent:
                                        description: Whom it stops.
                                        type: string
                                      fix:
                                        description: 'For a firewall rule that stops
                                          everyone: how to let only one port''s connections
                                          through.'
                                        nullable: true
                                        properties:
                                          obstacle:
                                            description: Why no command would open
                                              only this port.
                                            nullable: true
                                            type: string
                                          steps:
                                            description: One for each rule or policy
                                              that stops every client.
                                            items:
                                              description: One change to one chain.
                                              properties:
                                                action:
                                                  description: What to do there.
                                                  type: string
                                                chain:
                                                  description: Such as `FORWARD`.
                                                    For firewalld, the zone's chain.
                                                  type: string
                                                datapath:
                                                  description: The back end that holds
                                                    the chain.
                                                  type: string
                                                family:
                                                  description: 'As nft names it: `ip`,
                                                    `ip6`, `inet` or `netdev`.'
                                                  type: string
                                                rule:
                                                  description: The rule to delete,
                                                    or to put a new one before. With
                                                    none, the new rule goes last,
                                                    before the policy.
                                                  nullable: true
                                                  properties:
                                                    number:
                                                      description: Its position from
                                                        1 in iptables, and its handle
                                                        in native nftables.
                                                      minimum: 0
                                                      type: integer
                                                    pattern:
                                                      description: A basic regular
                                                        expression for the rule as
                                                        its tool lists it.
                                                      type: string
                                                  required:
                                                  - number
                                                  - pattern
                                                  type: object
                                                selector:
                                                  description: How a new rule knows
                                                    the port's packets.
                                                  type: string
                                                table:
                                                  description: Such as `filter`.
                                                  type: string
                                                tableHandle:
                                                  description: In native nftables,
                                                    the table's handle. A table that
                                                    is loaded again has another.
                                                  minimum: 0
                                                  nullable: true
                                                  type: integer
                                              required:
                                              - action
                                              - chain
                                              - datapath
                                              - family
                                              - selector
                                              - table
                                              type: object
                                            type: array
                                        type: object
                                      notJudged:
                                        description: It depends on something that
                                          portdrift does not judge at all, such as
                                          a tc program. That is no gap.
                                        type: boolean
                                      rule:
                                        description: Its place in netfilter.
                                        nullable: true
                                        properties:
                                          afterNat:
                                            description: The packet had been translated
                                              when the rule saw it.
                                            type: boolean
                                          chain:
                                            description: Such as `FORWARD`.
                                            type: string
                                          datapath:
                                            description: The back end that holds it.
                                            type: string
                                          family:
                                            description: 'As nft names it: `ip`, `ip6`,
                                              `inet` or `netdev`.'
                                            type: string
                                          forwarded:
                                            description: The packet was being forwarded.
                                            type: boolean
                                          isPolicy:
                                            description: It is the chain's policy,
                                              and no rule.
                                            type: boolean
                                          owner:
                                            description: The program that keeps it.
                                            type: string
                                          reply:
                                            description: The packet was the server's
                                              reply.
                                            type: boolean
                                          table:
                                            description: Such as `filter`.
                                            type: string
                                          tunnelPort:
                                            description: The packet was the outer
                                              one of a tunnel, and had this UDP port.
                                            maximum: 65535
                                            minimum: 0
                                            nullable: true
                                            type: integer
                                        required:
                                        - chain
                                        - datapath
                                        - family
                                        - owner
                                        - table
                                        type: object
                                      text:
                                        description: Where it stands and what it says,
                                          as its own tool prints it.
                                        type: string
                                      undo:
                                        description: The command that undoes a route
                                          or a setting.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - cause
                                    - extent
                                    - text
                                    type: object
                                  switch:
                                    description: A bridge hands it from one pod to
                                      another, with no route.
                                    properties:
                                      bridge:
                                        type: string
                                    required:
                                    - bridge
                                    type: object
                                  translate:
                                    description: The NAT chains have had their chance
                                      to change its destination.
                                    type: object
                                  unwrap:
                                    description: A tunnel takes it out of its outer
                                      packet.
                                    properties:
                                      link:
                                        type: string
                                    required:
                                    - link
                                    type: object
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              type: array
                            target:
                              description: Its destination after any translation.
                              type: string
                            unmarkedBy:
                              description: The rule that keeps it from being masqueraded,
                                by clearing the mark that asks for that.
                              nullable: true
                              type: string
                          required:
                          - flow
                          - steps
                          - target
                          type: object
                        type: array
                      pods:
                        description: The sockets of the pods that the legs end in.
                          A later scan no longer reads them.
                        items:
                          description: The listeners in one pod's own network.
                          properties:
                            address:
                              description: The pod's address.
                              type: string
                            forwards:
                              description: It shows signs of translating or forwarding
                                traffic itself.
                              type: boolean
                            hasMesh:
                              description: A mesh's proxy listens in it.
                              type: boolean
                            listeners:
                              description: In order of port.
                              items:
                                description: A listener in a pod's own network.
                                properties:
                                  address:
                                    description: '`::` counts as both families, unless
                                      `ipv6Only` is set.'
                                    type: string
                                  ipv4Unknown:
                                    description: It is on `::`, and could not be asked
                                      about that. Only the answer to a trace says
                                      so.
                                    type: boolean
                                  ipv6Only:
                                    description: It is known to have `IPV6_V6ONLY`.
                                    type: boolean
                                  loopbackOnly:
                                    description: It is known to be bound to the link
                                      `lo`, so only the pod itself can connect.
                                    type: boolean
                                  overflows:
                                    description: 'Its accept queue is full. Where
                                      the limit is unknown: connections wait in it,
                                      and the pod has turned some away.'
                                    type: boolean
                                  port:
                                    description: The port in the pod.
                                    properties:
                                      number:
                                        maximum: 65535
                                        minimum: 0
                                        type: integer
                                      protocol:
                                        description: A transport protocol, spelt as
                                          in a pod spec.
                                        type: string
                                    required:
                                    - number
                                    - protocol
                                    type: object
                                required:
                                - address
                                - port
                                type: object
                              type: array
                            ports:
                              description: The ports that mappings lead to. Every
                                listener on them is listed, and a few on others.
                              items:
                                description: A port number and its protocol, written
                                  `8080/TCP`.
                                properties:
                                  number:
                                    maximum: 65535
                                    minimum: 0
                                    type: integer
                                  protocol:
                                    description: A transport protocol, spelt as in
                                      a pod spec.
                                    type: string
                                required:
                                - number
                                - protocol
                                type: object
                              type: array
                          required:
                          - address
                          - ports
                          type: object
                        type: array
                      resolvers:
                        description: Those of the request's that could be read.
                        items:
                          description: What a `resolv.conf` says.
                          properties:
                            hosts:
                              description: What `/etc/hosts` gives for the name that
                                was asked about.
                              items:
                                type: string
                              type: array
                            nameservers:
                              description: In the order in which they are asked.
                              items:
                                type: string
                              type: array
                            ndots:
                              description: A name with so many dots is first tried
                                as it stands.
                              minimum: 0
                              type: integer
                            pod:
                              description: The UID of its pod, or empty for the node's
                                own.
                              type: string
                            search:
                              description: The domains that are tried after a short
                                name.
                              items:
                                type: string
                              type: array
                          required:
                          - nameservers
                          - ndots
                          - pod
                          - search
                          type: object
                        type: array
                    required:
                    - id
                    type: object
                  unread:
                    description: Why no connection could be followed, and the fix.
                      The lists below then prove nothing.
                    nullable: true
                    type: string
                type: object
              peerRoutes:
                description: The routes to other nodes' pods. They are read together
                  with `proxy`.
                nullable: true
                properties:
                  followed:
                    description: The ranges that the request named, and those of routes
                      that hide a part of another.
                    items:
                      description: What the routes and links do with a pod's packet
                        for a range. The firewall is left out.
                      properties:
                        block:
                          description: What stops it, or may.
                          nullable: true
                          properties:
                            cause:
                              description: How it stops them.
                              type: string
                            dependsOn:
                              description: What decides, unless it stops everyone.
                              nullable: true
                              type: string
                            extent:
                              description: Whom it stops.
                              type: string
                            fix:
                              description: 'For a firewall rule that stops everyone:
                                how to let only one port''s connections through.'
                              nullable: true
                              properties:
                                obstacle:
                                  description: Why no command would open only this
                                    port.
                                  nullable: true
                                  type: string
                                steps:
                                  description: One for each rule or policy that stops
                                    every client.
                                  items:
                                    description: One change to one chain.
                                    properties:
                                      action:
                                        description: What to do there.
                                        type: string
                                      chain:
                                        description: Such as `FORWARD`. For firewalld,
                                          the zone's chain.
                                        type: string
                                      datapath:
                                        description: The back end that holds the chain.
                                        type: string
                                      family:
                                        description: 'As nft names it: `ip`, `ip6`,
                                          `inet` or `netdev`.'
                                        type: string
                                      rule:
                                        description: The rule to delete, or to put
                                          a new one before. With none, the new rule
                                          goes last, before the policy.
                                        nullable: true
                                        properties:
                                          number:
                                            description: Its position from 1 in iptables,
                                              and its handle in native nftables.
                                            minimum: 0
                                            type: integer
                                          pattern:
                                            description: A basic regular expression
                                              for the rule as its tool lists it.
                                            type: string
                                        required:
                                        - number
                                        - pattern
                                        type: object
                                      selector:
                                        description: How a new rule knows the port's
                                          packets.
                                        type: string
                                      table:
                                        description: Such as `filter`.
                                        type: string
                                      tableHandle:
                                        description: In native nftables, the table's
                                          handle. A table that is loaded again has
                                          another.
                                        minimum: 0
                                        nullable: true
                                        type: integer
                                    required:
                                    - action
                                    - chain
                                    - datapath
                                    - family
                                    - selector
                                    - table
                                    type: object
                                  type: array
                              type: object
                            notJudged:
                              description: It depends on something that portdrift
                                does not judge at all, such as a tc program. That
                                is no gap.
                              type: boolean
                            rule:
                              description: Its place in netfilter.
                              nullable: true
                              properties:
                                afterNat:
                                  description: The packet had been translated when
                                    the rule saw it.
                                  type: boolean
                                chain:
                                  description: Such as `FORWARD`.
                                  type: string
                                datapath:
                                  description: The back end that holds it.
                                  type: string
                                family:
                                  description: 'As nft names it: `ip`, `ip6`, `inet`
                                    or `netdev`.'
                                  type: string
                                forwarded:
                                  description: The packet was being forwarded.
                                  type: boolean
                                isPolicy:
                                  description: It is the chain's policy, and no rule.
                                  type: boolean
                                owner:
                                  description: The program that keeps it.
                                  type: string
                                reply:
                                  description: The packet was the server's reply.
                                  type: boolean
                                table:
                                  description: Such as `filter`.
                                  type: string
                                tunnelPort:
                                  description: The packet was the outer one of a tunnel,
                                    and had this UDP port.
                                  maximum: 65535
                                  minimum: 0
                                  nullable: true
                                  type: integer
                              required:
                              - chain
                              - datapath
                              - family
                              - owner
                              - table
                              type: object
                            text:
                              description: Where it stands and what it says, as its
                                own tool prints it.
                              type: string
                            undo:
                              description: The command that undoes a route or a setting.
                              items:
                                type: string
                              type: array
                          required:
                          - cause
                          - extent
                          - text
                          type: object
                        crossing:
                          description: How it leaves the node, if it does.
                          nullable: true
                          properties:
                            flow:
                              description: A connection's two ends, as the packets
                                between two hosts have them.
                              properties:
                                client:
                                  description: With none, any client from outside
                                    the cluster. In a request, a wildcard address
                                    stands for the node itself.
                                  nullable: true
                                  type: string
                                protocol:
                                  description: A transport protocol, spelt as in a
                                    pod spec.
                                  type: string
                                server:
                                  type: string
                              required:
                              - protocol
                              - server
                              type: object
                            frame:
                              description: How it leaves its node, inside the outer
                                packet if it has one.
                              properties:
                                exit:
                                  description: What lies behind the link.
                                  type: string
                                fixedMac:
                                  description: The next hop's MAC address, if a permanent
                                    neighbour entry gives it.
                                  nullable: true
                                  type: string
                                gateway:
                                  description: With none, it goes straight to its
                                    destination.
                                  nullable: true
                                  type: string
                                isUnanswered:
                                  description: The next hop has not answered the node's
                                    last call for its MAC address.
                                  type: boolean
                                learntMac:
                                  description: The same, if the node has learnt it.
                                  nullable: true
                                  type: string
                                link:
                                  description: The link that it leaves by.
                                  type: string
                                sender:
                                  description: The sender's address on that link.
                                  nullable: true
                                  type: string
                              required:
                              - exit
                              - link
                              type: object
                            tunnel:
                              description: The tunnel that carries it.
                              nullable: true
                              properties:
                                destination:
                                  type: string
                                destinationMac:
                                  type: string
                                link:
                                  description: The sender's device.
                                  type: string
                                source:
                                  type: string
                                sourceMac:
                                  description: Those of the frame inside.
                                  type: string
                                vni:
                                  minimum: 0
                                  type: integer
                              required:
                              - destination
                              - destinationMac
                              - link
                              - source
                              - sourceMac
                              - vni
                              type: object
                          required:
                          - flow
                          - frame
                          type: object
                        diverted:
                          description: A policy rule or a narrower route that takes
                            it before the main table's route for the range can.
                          nullable: true
                          type: string
                        range:
                          type: string
                      required:
                      - range
                      type: object
                    type: array
                  hasOtherTunnel:
                    description: Some of the routes use a tunnel that is not VXLAN,
                      such as IPIP or WireGuard.
                    type: boolean
                  macs:
                    description: The range of each route into a VXLAN tunnel, with
                      the MAC address that its frames are for.
                    nullable: true
                    type: string
                  receivers:
                    description: 'Each route''s range, with the host that gets its
                      packets: the gateway, or the far end of the tunnel.'
                    nullable: true
                    type: string
                  subnets:
                    description: The node's addresses, with their prefixes, on the
                      links that packets for other nodes leave by.
                    items:
                      type: string
                    type: array
                  unread:
                    description: Why they could not be read, and the fix.
                    nullable: true
                    type: string
                type: object
              proxy:
                description: Where kube-proxy sends the Services' traffic. Missing
                  in a plain scan.
                nullable: true
                properties:
                  datapath:
                    description: The back end that holds them.
                    nullable: true
                    type: string
                  digests:
                    description: For each group of frontends, the sum of their digests.
                      With none, `entries` has every frontend.
                    items:
                      minimum: 0
                      type: integer
                    type: array
                  dormant:
                    description: Those of them whose table is switched off.
                    items:
                      description: An address family.
                      type: string
                    type: array
                  entries:
                    description: In order of frontend.
                    items:
                      description: Where a node sends one frontend's traffic. Behind
                        a NodePort or an external address, that of outside clients.
                      properties:
                        digest:
                          description: Of the frontend and all its endpoints.
                          minimum: 0
                          type: integer
                        endpointCount:
                          description: How many endpoints it has.
                          minimum: 0
                          type: integer
                        endpoints:
                          description: The first of them.
                          items:
                            type: string
                          type: array
                        frontend:
                          description: What clients connect to.
                          properties:
                            address:
                              description: For a NodePort, the wildcard of its family.
                              type: string
                            port:
                              description: A NodePort, or the Service's own port.
                              properties:
                                number:
                                  maximum: 65535
                                  minimum: 0
                                  type: integer
                                protocol:
                                  description: A transport protocol, spelt as in a
                                    pod spec.
                                  type: string
                              required:
                              - number
                              - protocol
                              type: object
                          required:
                          - address
                          - port
                          type: object
                        service:
                          description: '`namespace/name`, where the rule names it.'
                          nullable: true
                          type: string
                      required:
                      - digest
                      - endpointCount
                      - frontend
                      type: object
                    type: array
                  families:
                    description: The families that it has rules for.
                    items:
                      description: An address family.
                      type: string
                    type: array
                  faults:
                    description: What is wrong with the rules, whatever the API says.
                    items:
                      description: One thing that goes wrong on the way through kube-proxy's
                        rules.
                      properties:
                        count:
                          description: How many frontends it hurts.
                          minimum: 0
                          type: integer
                        detail:
                          description: The table, and what its rules do.
                          type: string
                        effect:
                          description: What it does to connections.
                          type: string
                        frontends:
                          default: []
                          description: The first of them.
                          items:
                            description: 'Where a Service takes traffic: a NodePort,
                              or a port of a cluster IP or an external address.'
                            properties:
                              address:
                                description: For a NodePort, the wildcard of its family.
                                type: string
                              port:
                                description: A NodePort, or the Service's own port.
                                properties:
                                  number:
                                    maximum: 65535
                                    minimum: 0
                                    type: integer
                                  protocol:
                                    description: A transport protocol, spelt as in
                                      a pod spec.
                                    type: string
                                required:
                                - number
                                - protocol
                                type: object
                            required:
                            - address
                            - port
                            type: object
                          type: array
                        isForeign:
                          description: The cause is a rule that kube-proxy did not
                            write, so a restart does not help.
                          type: boolean
                      required:
                      - count
                      - detail
                      - effect
                      type: object
                    type: array
                  flowsUnread:
                    description: Why those could not be listed.
                    nullable: true
                    type: string
                  leftOut:
                    description: The frontends that are in no sum, as the request
                      asked.
                    items:
                      description: 'Where a Service takes traffic: a NodePort, or
                        a port of a cluster IP or an external address.'
                      properties:
                        address:
                          description: For a NodePort, the wildcard of its family.
                          type: string
                        port:
                          description: A NodePort, or the Service's own port.
                          properties:
                            number:
                              maximum: 65535
                              minimum: 0
                              type: integer
                            protocol:
                              description: A transport protocol, spelt as in a pod
                                spec.
                              type: string
                          required:
                          - number
                          - protocol
                          type: object
                      required:
                      - address
                      - port
                      type: object
                    type: array
                  listed:
                    description: Further frontends that are in `entries` if they have
                      a rule.
                    items:
                      description: 'Where a Service takes traffic: a NodePort, or
                        a port of a cluster IP or an external address.'
                      properties:
                        address:
                          description: For a NodePort, the wildcard of its family.
                          type: string
                        port:
                          description: A NodePort, or the Service's own port.
                          properties:
                            number:
                              maximum: 65535
                              minimum: 0
                              type: integer
                            protocol:
                              description: A transport protocol, spelt as in a pod
                                spec.
                              type: string
                          required:
                          - number
                          - protocol
                          type: object
                      required:
                      - address
                      - port
                      type: object
                    type: array
                  listedGroups:
                    description: The groups whose frontends are all in `entries` or
                      `matching`.
                    items:
                      maximum: 255
                      minimum: 0
                      type: integer
                    type: array
                  matching:
                    description: The digests of the listed frontends that are as the
                      request expected, in order. They have no entry.
                    items:
                      minimum: 0
                      type: integer
                    type: array
                  mode:
                    description: How kube-proxy implements Services.
                    nullable: true
                    type: string
                  nodeName:
                    description: The name that the running kube-proxy takes its node
                      to have, where that could be read.
                    nullable: true
                    type: string
                  otherRules:
                    description: Those that take packets in further back ends. Only
                      the API can tell which set is in use.
                    items:
                      description: kube-proxy's rules in one back end. An address
                        that leads to no endpoint counts as having no rule.
                      properties:
                        datapath:
                          description: The back end that holds them.
                          nullable: true
                          type: string
                        digests:
                          description: For each group of frontends, the sum of their
                            digests. With none, `entries` has every frontend.
                          items:
                            minimum: 0
                            type: integer
                          type: array
                        dormant:
                          description: Those of them whose table is switched off.
                          items:
                            description: An address family.
                            type: string
                          type: array
                        entries:
                          description: In order of frontend.
                          items:
                            description: Where a node sends one frontend's traffic.
                              Behind a NodePort or an external address, that of outside
                              clients.
                            properties:
                              digest:
                                description: Of the frontend and all its endpoints.
                                minimum: 0
                                type: integer
                              endpointCount:
                                description: How many endpoints it has.
                                minimum: 0
                                type: integer
                              endpoints:
                                description: The first of them.
                                items:
                                  type: string
                                type: array
                              frontend:
                                description: What clients connect to.
                                properties:
                                  address:
                                    description: For a NodePort, the wildcard of its
                                      family.
                                    type: string
                                  port:
                                    description: A NodePort, or the Service's own
                                      port.
                                    properties:
                                      number:
                                        maximum: 65535
                                        minimum: 0
                                        type: integer
                                      protocol:
                                        description: A transport protocol, spelt as
                                          in a pod spec.
                                        type: string
                                    required:
                                    - number
                                    - protocol
                                    type: object
                                required:
                                - address
                                - port
                                type: object
                              service:
                                description: '`namespace/name`, where the rule names
                                  it.'
                                nullable: true
                                type: string
                            required:
                            - digest
                            - endpointCount
                            - frontend
                            type: object
                          type: array
                        families:
                          description: The families that it has rules for.
                          items:
                            description: An address family.
                            type: string
                          type: array
                        faults:
                          description: What is wrong with the rules, whatever the
                            API says.
                          items:
                            description: One thing that goes wrong on the way through
                              kube-proxy's rules.
                            properties:
                              count:
                                description: How many frontends it hurts.
                                minimum: 0
                                type: integer
                              detail:
                                description: The table, and what its rules do.
                                type: string
                              effect:
                                description: What it does to connections.
                                type: string
                              frontends:
                                default: []
                                description: The first of them.
                                items:
                                  description: 'Where a Service takes traffic: a NodePort,
                                    or a port of a cluster IP or an external address.'
                                  properties:
                                    address:
                                      description: For a NodePort, the wildcard of
                                        its family.
                                      type: string
                                    port:
                                      description: A NodePort, or the Service's own
                                        port.
                                      properties:
                                        number:
                                          maximum: 65535
                                          minimum: 0
                                          type: integer
                                        protocol:
                                          description: A transport protocol, spelt
                                            as in a pod spec.
                                          type: string
                                      required:
                                      - number
                                      - protocol
                                      type: object
                                  required:
                                  - address
                                  - port
                                  type: object
                                type: array
                              isForeign:
                                description: The cause is a rule that kube-proxy did
                                  not write, so a restart does not help.
                                type: boolean
                            required:
                            - count
                            - detail
                            - effect
                            type: object
                          type: array
                        leftOut:
                          description: The frontends that are in no sum, as the request
                            asked.
                          items:
                            description: 'Where a Service takes traffic: a NodePort,
                              or a port of a cluster IP or an external address.'
                            properties:
                              address:
                                description: For a NodePort, the wildcard of its family.
                                type: string
                              port:
                                description: A NodePort, or the Service's own port.
                                properties:
                                  number:
                                    maximum: 65535
                                    minimum: 0
                                    type: integer
                                  protocol:
                                    description: A transport protocol, spelt as in
                                      a pod spec.
                                    type: string
                                required:
                                - number
                                - protocol
                                type: object
                            required:
                            - address
                            - port
                            type: object
                          type: array
                        listed:
                          description: Further frontends that are in `entries` if
                            they have a rule.
                          items:
                            description: 'Where a Service takes traffic: a NodePort,
                              or a port of a cluster IP or an external address.'
                            properties:
                              address:
                                description: For a NodePort, the wildcard of its family.
                                type: string
                              port:
                                description: A NodePort, or the Service's own port.
                                properties:
                                  number:
                                    maximum: 65535
                                    minimum: 0
                                    type: integer
                                  protocol:
                                    description: A transport protocol, spelt as in
                                      a pod spec.
                                    type: string
                                required:
                                - number
                                - protocol
                                type: object
                            required:
                            - address
                            - port
                            type: object
                          type: array
                        listedGroups:
                          description: The groups whose frontends are all in `entries`
                            or `matching`.
                          items:
                            maximum: 255
                            minimum: 0
                            type: integer
                          type: array
                        matching:
                          description: The digests of the listed frontends that are
                            as the request expected, in order. They have no entry.
                          items:
                            minimum: 0
                            type: integer
                          type: array
                        mode:
                          description: How kube-proxy implements Services.
                          nullable: true
                          type: string
                      type: object
                    type: array
                  readAt:
                    default: "1970-01-01T00:00:00Z"
                    description: By the node's clock. The rules are read for each
                      scan request and each heartbeat.
                    format: date-time
                    type: string
                  strayFlows:
                    description: The first active UDP flows that go elsewhere than
                      the rules would send a new one.
                    items:
                      description: Tracked UDP flows to a Service.
                      properties:
                        flow:
                          description: Tracked UDP flows that share a destination
                            and a receiver.
                          properties:
                            destination:
                              description: The address that the senders write to.
                              type: string
                            idleSeconds:
                              description: Seconds since `sender`'s last packet. A
                                flow that nobody uses hurts nobody.
                              minimum: 0
                              type: integer
                            receiver:
                              description: 'Where their packets really go: `destination`
                                itself when they are not translated.'
                              type: string
                            sender:
                              description: The sender that was heard last.
                              type: string
                            senders:
                              description: How many senders there are.
                              minimum: 0
                              type: integer
                          required:
                          - destination
                          - idleSeconds
                          - receiver
                          - sender
                          - senders
                          type: object
                        frontend:
                          description: 'Where a Service takes traffic: a NodePort,
                            or a port of a cluster IP or an external address.'
                          properties:
                            address:
                              description: For a NodePort, the wildcard of its family.
                              type: string
                            port:
                              description: A NodePort, or the Service's own port.
                              properties:
                                number:
                                  maximum: 65535
                                  minimum: 0
                                  type: integer
                                protocol:
                                  description: A transport protocol, spelt as in a
                                    pod spec.
                                  type: string
                              required:
                              - number
                              - protocol
                              type: object
                          required:
                          - address
                          - port
                          type: object
                      required:
                      - flow
                      - frontend
                      type: object
                    type: array
                  unread:
                    description: Why they could not be read, and the fix. The fields
                      below then prove nothing.
                    nullable: true
                    type: string
                type: object
              runtime:
                description: The container runtime.
                nullable: true
                properties:
                  name:
                    description: Such as `containerd` or `cri-o`.
                    type: string
                  socket:
                    description: The path of its socket on the node.
                    type: string
                  version:
                    description: Its own version.
                    type: string
                required:
                - name
                - socket
                - version
                type: object
              sandboxes:
                default: []
                description: Ready sandboxes.
                items:
                  description: A ready pod sandbox.
                  properties:
                    addresses:
                      description: Its own addresses.
                      items:
                        type: string
                      type: array
                    hostNetwork:
                      description: It shares the node's network.
                      type: boolean
                    id:
                      description: The runtime's id for it.
                      type: string
                    isStatic:
                      description: The kubelet started it from a file or URL, so the
                        API server need not know it.
                      type: boolean
                    name:
                      description: The pod's name.
                      type: string
                    namespace:
                      description: The pod's namespace.
                      type: string
                    ports:
                      description: 'The host ports that the kubelet asked for: intent,
                        not rules.'
                      items:
                        description: A host port that the kubelet asked the runtime
                          for.
                        properties:
                          address:
                            description: The `hostIP`, where one was given.
                            nullable: true
                            type: string
                          containerPort:
                            description: The port in the pod.
                            maximum: 65535
                            minimum: 0
                            type: integer
                          port:
                            description: The port on the node.
                            properties:
                              number:
                                maximum: 65535
                                minimum: 0
                                type: integer
                              protocol:
                                description: A transport protocol, spelt as in a pod
                                  spec.
                                type: string
                            required:
                            - number
                            - protocol
                            type: object
                        required:
                        - containerPort
                        - port
                        type: object
                      type: array
                    terminationGraceSeconds:
                      description: The pod's `terminationGracePeriodSeconds`, if it
                        is above 30 and the agent has seen one of its containers.
                      minimum: 0
                      nullable: true
                      type: integer
                    uid:
                      description: 'The pod''s UID as the node knows it: for a static
                        pod, the config hash.'
                      type: string
                  required:
                  - id
                  - name
                  - namespace
                  - uid
                  type: object
                type: array
              sources:
                default: []
                description: How reading each source went. An empty list below means
                  "none" only if its source is not failed.
                items:
                  description: The outcome of reading one source.
                  properties:
                    name:
                      description: One thing that an agent reads.
                      type: string
                    reason:
                      description: Why it is absent or failed, and the fix.
                      nullable: true
                      type: string
                    state:
                      description: How reading a source went.
                      type: string
                    unreadPart:
                      description: In a failed source, the only part that was not
                        read. A reader that ignores this trusts none of the source.
                      nullable: true
                      properties:
                        ports:
                          description: The ports whose sockets may hold more addresses
                            than they show.
                          items:
                            description: A port number and its protocol, written `8080/TCP`.
                            properties:
                              number:
                                maximum: 65535
                                minimum: 0
                                type: integer
                              protocol:
                                description: A transport protocol, spelt as in a pod
                                  spec.
                                type: string
                            required:
                            - number
                            - protocol
                            type: object
                          type: array
                        protocols:
                          description: The protocols whose sockets may be missing.
                          items:
                            description: A transport protocol, spelt as in a pod spec.
                            type: string
                          type: array
                        sandboxes:
                          description: The ids of the sandboxes that are listed with
                            only their pod's name and UID.
                          items:
                            type: string
                          type: array
                      type: object
                  required:
                  - name
                  - state
                  type: object
                type: array
              truncated:
                default: false
                description: Entries were left out to fit the size cap. Only the ports
                  in `complete` are then told in full.
                type: boolean
              undecoded:
                default: []
                description: NAT rules that could matter and were not understood.
                items:
                  description: A NAT rule that may take or divert a local port's traffic,
                    and that the agent does not understand.
                  properties:
                    datapath:
                      description: What implements it.
                      type: string
                    detail:
                      description: Where it stands, and what about it is not understood.
                      type: string
                    port:
                      description: The one port that it can affect. Missing when it
                        could be any.
                      nullable: true
                      properties:
                        number:
                          maximum: 65535
                          minimum: 0
                          type: integer
                        protocol:
                          description: A transport protocol, spelt as in a pod spec.
                          type: string
                      required:
                      - number
                      - protocol
                      type: object
                  required:
                  - datapath
                  - detail
                  type: object
                type: array
              unread:
                default: ""
                description: The failed sources, joined by commas, for `kubectl get`.
                type: string
              writtenAt:
                description: By the node's clock, and so only for display.
                format: date-time
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: PortReport
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: portdrift-agent
  labels:
    app.kubernetes.io/name: portdrift
    app.kubernetes.io/instance: "portdrift"
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [portdrift.dev]
    resources: [portreports]
    verbs: [get, list, watch, create]
  - apiGroups: [portdrift.dev]
    resources: [portreports/status]
    verbs: [update, patch]
  # The Node owns its report, and an owner reference needs the UID.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  # The API server's own addresses, for the time when the node's rules no longer translate its ClusterIP.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: portdrift-controller
  labels:
    app.kubernetes.io/name: portdrift
    app.kubernetes.io/instance: "portdrift"
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [""]
    resources: [pods, nodes, services, namespaces, persistentvolumes, persistentvolumeclaims]
    verbs: [get, list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch]
  # For `trace`.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, deployments]
    verbs: [get, list, watch]
  # For `/why`, which reads a workload when it seems to lack pods.
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [get]
  - apiGroups: [""]
    resources: [replicationcontrollers]
    verbs: [get]
  # A scan request is a patch of the spec. The status is out of reach.
  - apiGroups: [portdrift.dev]
    resources: [portreports]
    verbs: [get, list, watch, patch]
  # Only a pod's Events tell that its sandbox fails over a hostPort. They are listed for one such pod at a time.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch, list]
  - nonResourceURLs: [/version]
    verbs: [get]
---
# For people who run the commands. The chart binds it to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: portdrift-reader
  labels:
    app.kubernetes.io/name: portdrift
    app.kubernetes.io/instance: "portdrift"
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [""]
    resources: [pods, nodes, services, namespaces, persistentvolumes, persistentvolumeclaims, events, replicationcontrollers]
    verbs: [get, list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [get, list]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [get, list]
  # Leases show whether the scheduler and the kubelets are alive.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [portdrift-ignore, portdrift-state, portdrift-history]
    verbs: [get]
  - apiGroups: [portdrift.dev]
    resources: [portreports]
    verbs: [get, list]
---
# For people who run the commands. The chart binds it to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: portdrift-scanner
  labels:
    app.kubernetes.io/name: portdrift
    app.kubernetes.io/instance: "portdrift"
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [""]
    resources: [pods, nodes, services, namespaces, persistentvolumes, persistentvolumeclaims, events, replicationcontrollers]
    verbs: [get, list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [get, list]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [get, list]
  # Leases show whether the scheduler and the kubelets are alive.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [portdrift-ignore, portdrift-state, portdrift-history]
    verbs: [get]
  - apiGroups: [portdrift.dev]
    resources: [portreports]
    # A scan request is a patch of the spec. The status is out of reach.
    verbs: [get, list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: portdrift-agent
  labels:
    app.kubernetes.io/name: portdrift
    app.kubernetes.io/instance: "portdrift"
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: portdrift-agent}
subjects:
  - {kind: ServiceAccount, name: portdrift-agent, namespace: "portdrift"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: portdrift-controller
  labels:
    app.kubernetes.io/name: portdrift
    app.kubernetes.io/instance: "portdrift"
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: portdrift-controller}
subjects:
  - {kind: ServiceAccount, name: portdrift-controller, namespace: "portdrift"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: portdrift-controller
  namespace: "portdrift"
  labels:
    app.kubernetes.io/name: portdrift
    app.kubernetes.io/instance: "portdrift"
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [portdrift]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [portdrift-state, portdrift-history]
    verbs: [get, patch]
  # RBAC cannot limit `create` by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
---
# Its lease tells whether the scheduler is alive.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: portdrift-leases
  namespace: kube-system
  labels:
    app.kubernetes.io/name: portdrift
    app.kubernetes.io/instance: "portdrift"
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kube-scheduler]
    verbs: [get]
---
# A kubelet is called stale only while it renews its lease.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: portdrift-kubelets
  namespace: kube-node-lease
  labels:
    app.kubernetes.io/name: portdrift
    app.kubernetes.io/instance: "portdrift"
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: portdrift-controller
  namespace: "portdrift"
  labels:
    app.kubernetes.io/name: portdrift
    app.kubernetes.io/instance: "portdrift"
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: portdrift-controller}
subjects:
  - {kind: ServiceAccount, name: portdrift-controller, namespace: "portdrift"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: portdrift-leases
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: portdrift
    app.kubernetes.io/instance: "portdrift"
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: portdrift-leases}
subjects:
  - {kind: ServiceAccount, name: portdrift-controller, namespace: "portdrift"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: portdrift-kubelets
  namespace: "kube-node-lease"
  labels:
    app.kubernetes.io/name: portdrift
    app.kubernetes.io/instance: "portdrift"
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: portdrift-kubelets}
subjects:
  - {kind: ServiceAccount, name: portdrift-controller, namespace: "portdrift"}
---
apiVersion: v1
kind: Service
metadata:
  name: portdrift
  namespace: "portdrift"
  labels:
    app.kubernetes.io/name: portdrift
    app.kubernetes.io/instance: "portdrift"
    app.kubernetes.io/version: "0.2.0"
    app.kubernetes.io/component: controller
spec:
  selector:
    app.kubernetes.io/name: portdrift
    app.kubernetes.io/instance: "portdrift"
    app.kubernetes.io/component: controller
  ports:
    - {name: http, port: 8080, targetPort: http}
    - {name: metrics, port: 9090, targetPort: metrics}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: portdrift-agent
  namespace: "portdrift"
  labels:
    app.kubernetes.io/name: portdrift
    app.kubernetes.io/instance: "portdrift"
    app.kubernetes.io/version: "0.2.0"
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: portdrift
      app.kubernetes.io/instance: "portdrift"
      app.kubernetes.io/component: agent
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
    type: RollingUpdate
  template:
    metadata:
      labels:
        app.kubernetes.io/name: portdrift
        app.kubernetes.io/instance: "portdrift"
        app.kubernetes.io/version: "0.2.0"
        app.kubernetes.io/component: agent
    spec:
      serviceAccountName: portdrift-agent
      hostNetwork: true
      hostPID: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      containers:
        - name: agent
          image: "localhost/portdrift:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - agent
            - --interval=5s
            # Unlike a hostPath, this outlives a runtime's restart and creates nothing on the node.
            - --host-root=/proc/1/root
            - --alive-file=/run/portdrift/alive
            - --log-format=text
            - --log-level=info
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          # An exec probe costs more than a scan, so only the first is frequent.
          startupProbe:
            exec: {command: [/portdrift, alive, --file=/run/portdrift/alive, --published]}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 300
          readinessProbe:
            exec: {command: [/portdrift, alive, --file=/run/portdrift/alive, --published]}
            periodSeconds: 15
            timeoutSeconds: 10
          livenessProbe:
            exec: {command: [/portdrift, alive, --file=/run/portdrift/alive]}
            periodSeconds: 60
            timeoutSeconds: 10
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 25m
              memory: 24Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # Added capabilities take effect only for root.
            runAsUser: 0
            runAsGroup: 0
            privileged: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN, SYS_PTRACE, DAC_READ_SEARCH]
            seccompProfile: {type: RuntimeDefault}
            appArmorProfile:
              type: Unconfined
          volumeMounts:
            - {name: alive, mountPath: /run/portdrift}
      volumes:
        - name: alive
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: portdrift-controller
  namespace: "portdrift"
  labels:
    app.kubernetes.io/name: portdrift
    app.kubernetes.io/instance: "portdrift"
    app.kubernetes.io/version: "0.2.0"
    app.kubernetes.io/component: controller
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: portdrift
      app.kubernetes.io/instance: "portdrift"
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: portdrift
        app.kubernetes.io/instance: "portdrift"
        app.kubernetes.io/version: "0.2.0"
        app.kubernetes.io/component: controller
      annotations:
        # The rules are read at start, so a change must roll the pods.
        checksum/ignore: "f21512142fdaed3887d6ad3759bee80525630857e7710004ad86f12c41f686cf"
        kubectl.kubernetes.io/default-container: controller
    spec:
      serviceAccountName: portdrift-controller
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: portdrift
              app.kubernetes.io/instance: "portdrift"
              app.kubernetes.io/component: controller
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: "localhost/portdrift:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - controller
            - --grace=30s
            - --ignore-file=/etc/portdrift/ignore.yaml
            - --state-name=portdrift
            - --owner-deployment=portdrift-controller
            - --log-format=text
            - --log-level=info
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            # Who may read port 8080. The controller checks this itself, as not every network enforces policies.
            - name: PORTDRIFT_HTTP_FROM
              value: "[{\"podSelector\":{}}]"
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 10
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 5
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 20m
              memory: 64Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: ignore, mountPath: /etc/portdrift, readOnly: true}
      volumes:
        - name: ignore
          configMap: {name: portdrift-ignore}
---
# RBAC cannot say "only the report of the node that you run on".
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: portdrift-agent
  labels:
    app.kubernetes.io/name: portdrift
    app.kubernetes.io/instance: "portdrift"
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    # `scope` repeats its default. Without it, every `kubectl apply` would replace this list.
    resourceRules:
      - apiGroups: [portdrift.dev]
        apiVersions: ["*"]
        resources: [portreports, portreports/status]
        operations: [CREATE, UPDATE]
        scope: "*"
  matchConditions:
    - name: is-agent
      expression: request.userInfo.username == "system:serviceaccount:portdrift:portdrift-agent"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
  validations:
    - expression: object.metadata.name == variables.node
      reason: Forbidden
      message: an agent may write only the report of its own node, with its pod's token
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: portdrift-agent
  labels:
    app.kubernetes.io/name: portdrift
    app.kubernetes.io/instance: "portdrift"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: portdrift-agent
  validationActions: [Deny]
