{{- /* Each controller takes one URL, so on a site with several endpoints HAProxy chooses among them. */}}
{{- define "proxy.container" -}}
- name: proxy
  image: {{ quote .Values.proxy.image }}
  args: [-f, /etc/proxy/haproxy.cfg]
  volumeMounts:
    - {name: proxy, mountPath: /etc/proxy, readOnly: true}
  {{- include "confined" . | nindent 2 }}
{{- end }}

{{- /*
The mode is tcp, so that a failure closes the connection: the controllers take an HTTP 503 for an empty answer.
A host passes its check if it sees enough hosts online. If none passes, any host that answers is used.
The timeouts end a request to a dead host. `shutdown-sessions` would also cut one that has moved on.
*/}}
{{- define "proxy.config" -}}
{{- $proxy := .Values.proxy -}}
{{- $trust := print "verify required ca-file " (ternary "/etc/proxy/ca.crt" "@system-ca" (ne .Values.credentials.ca "")) -}}
global
  maxconn 200
  nbthread 1
  max-spread-checks 1s

resolvers pod
  parse-resolv-conf

listen proxmox
  bind {{ $proxy.address }}
  mode tcp
  balance roundrobin
  retries {{ len $proxy.servers }}
  option redispatch 1
  option allbackups
  timeout connect 3s
  timeout check 10s
  timeout client 45s
  timeout server 45s
  option httpchk
  http-check send meth GET uri /api2/json/nodes hdr Authorization 'PVEAPIToken={{ .Values.credentials.token }}'
  http-check expect rstring '("online".*){ {{- int $proxy.quorum -}} }'
  default-server ssl {{ ternary $trust "verify none" $proxy.verify }} init-addr libc,none resolve-prefer ipv4
  {{- range $index, $server := $proxy.servers }}
  server endpoint-{{ $index }} {{ $server }} check inter 30s fastinter 1s downinter 10s fall 2 rise 1 observe layer4 error-limit 1 on-error fail-check
  server fallback-{{ $index }} {{ $server }} backup
  {{- end }}
{{ end }}
