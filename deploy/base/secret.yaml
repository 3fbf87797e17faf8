# Empty, so that there is no default key and none in version control. No pod starts until `api-key` is patched in,
# and applying this file again keeps it.
apiVersion: v1
kind: Secret
metadata:
  name: headway
type: Opaque
