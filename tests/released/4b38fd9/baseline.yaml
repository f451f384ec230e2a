# The ports that are expected to be exposed. Take out what should not be.
# Use it with `portdrift check --baseline FILE`, or as a values file of the chart.
baseline:
  - name: "all nodes"  # n1, n2
    ports:
      - 6379/TCP         # DaemonSet shop/cache
      - 7002/TCP         # Pod shop/local
      - 7003/TCP         # Pod shop/taker
      - 7004/TCP         # sandbox of nowhere/edge-n2
      - 7946/TCP         # Pod shop/gossip
      - 8443/TCP         # Pod shop/gateway, host: nginx
      - 9000/TCP         # Pod shop/checkout
      - 9100/TCP         # host: node_exporter
      - 10250/TCP        # host: kubelet
      - 10256/TCP        # host: kube-proxy
      - 30080/TCP        # Service shop/moved
