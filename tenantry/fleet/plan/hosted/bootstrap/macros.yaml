{% macro account(name) %}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ name }}, namespace: kube-system}
{% endmacro %}

{% macro binding(name, role, kind, subject) %}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "{{ name }}"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "{{ role }}"}
subjects:
  - kind: {{ kind }}
    name: "{{ subject }}"
    {{ "namespace: kube-system" if kind == "ServiceAccount" else "apiGroup: rbac.authorization.k8s.io" }}
{% endmacro %}
