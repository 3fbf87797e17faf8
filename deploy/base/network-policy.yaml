apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: headway
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: headway
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              headway-client: "true"
      ports:
        - {port: http}
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    # The model hub, and nothing on a private network.
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
      ports:
        - {port: 443}
