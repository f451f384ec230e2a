ignore:
  - kind: UndeclaredPort
    namespace: shop
    nodeSelector: {kubernetes.io/hostname: n2}
    ports: 7000-7999
    process: answer
    reason: The gossip port is known
    expires: 2999-01-31
  - ports: 8443
    reason: nginx is being retired
  - kind: LeakedMapping
    reason: This rule has expired
    expires: 2020-01-31
