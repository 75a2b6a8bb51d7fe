"""Tenant files that are within the limits on size, and as costly to check as they can be made.

Each function takes the number of repeats. By default it gives the worst file; a test asks for a smaller one.
"""

import base64
import itertools
import string

HEAD = "id: 1\nsite: dc1\n"
# Each of its characters takes four bytes in memory, and twelve in JSON.
WIDE = "\N{GRINNING FACE}"


def listed(items):
    return f"[{','.join(items)}]"


def mapped(items):
    return f"{{{','.join(items)}}}"


def keys(count):
    """Returns distinct keys, each as short as it can be."""
    return map(
        "".join, itertools.islice(itertools.product(string.ascii_letters + string.digits, repeat=3), count)
    )


def aliased(value, count):
    """Returns a list that holds the value `count` times."""
    return listed([f"&v {value}", *["*v"] * (count - 1)])


def in_pools(pool, count=64):
    return f"{HEAD}pools:\n  p0: &p {pool}\n" + "".join(f"  p{n}: *p\n" for n in range(1, count))


def in_values(value):
    return f"{HEAD}cni: cilium\ncilium:\n  values:\n    a: {value}\n"


def in_patch(value):
    return f"{HEAD}patches:\n- a: {value}\n"


def long_key_aliased(count=20_000):
    return in_values(aliased(f"{{? {'k' * 150_000} : 1}}", count))


def long_key_aliased_just_within_the_limit(count=330):
    return in_values(aliased(f"{{? {'k' * 150_000} : 1}}", count))


def wide_key_aliased(count=330):
    return in_values(aliased(f"{{? {WIDE + 'k' * 150_000} : 1}}", count))


def wide_text_aliased(count=80):
    return in_values(aliased(WIDE * 60_000, count))


def long_text_aliased_in_faults(count=19):
    return f"{HEAD}extensions: {aliased(WIDE + 'k' * 250_000, count)}"


def long_unknown_key_aliased(count=190):
    admin = f"{{? {WIDE + 'k' * 250_000} : 1}}"
    return f"{HEAD}access:\n  admins: {aliased(admin, count)}"


def long_key_above_many_faults(count=25_000):
    return f"{HEAD}pools:\n  ? {'k' * 150_000}\n  : {mapped(keys(count))}"


def long_key_above_many_secrets(count=20_000):
    return in_patch(f"{{? {'k' * 150_000} : {aliased('{password: x}', count)}}}")


def long_patch_for_many_nodes(count=150):
    return in_patch(aliased("k" * 100_000, 45)) + f"pools: {{a: {{count: {count}}}}}"


def many_merges(count=24_000):
    return in_patch(mapped([f"<<: {listed(['{}'] * count)}", *keys(count)]))


def nested_anchors(count=49_000):
    return in_patch("".join(f"&a{n} [" for n in range(36)) + ",".join("1" * count) + "]" * 36)


def many_inline_values(count=49_000):
    return in_values(listed(str(n % 10_000) for n in range(count)))


def many_inline_values_read_twice(count=49_000):
    """Returns values with a word that Helm reads in another way, so that the file is parsed again."""
    return many_inline_values(count) + "    b: no\n"


def many_directives(count=19_000):
    return "".join(f"%TAG !{key}! a\n" for key in keys(count)) + f"---\n{HEAD}"


def many_directives_and_tags(count=10_000):
    return many_directives(count) + f"patches:\n- a: {listed(['!!str a'] * (count * 3 // 2))}"


def long_numbers(count=80_000):
    return in_patch(listed(["9" * count, f"{'9' * count}.5", "1" + ":59" * (count // 3)]))


def many_unknown_keys(count=49_000):
    return mapped(["id: 1", "site: dc1", *keys(count)])


def many_bad_labels(count=49_000):
    return f"{HEAD}controlPlane:\n  labels: {mapped(f'{key}_' for key in keys(count))}"


def many_bad_patches(count=24_000):
    return f"{HEAD}patches: {aliased('{$patch: delete}', count)}"


def many_secrets(count=24_000):
    return in_patch(aliased("{password: x}", count))


def many_patches(count=24_000):
    return f"{HEAD}patches: {aliased('{machine: {}}', count)}"


def many_pools(count=36_000):
    return f"{HEAD}pools: {mapped(f'p{n}' for n in range(count))}"


def many_retired_nodes(count=1000, pools=64):
    return in_pools("{count: 989}", pools) + f"retired: {listed(f'gone-{n}' for n in range(count))}"


def many_taints(count=770, pools=64):
    return in_pools(f"{{taints: {listed(f'{key}:NoSchedule' for key in keys(count))}}}", pools)


def many_distinct_taints(count=17_000):
    taints = listed(f"{key}:NoExecute" for key in keys(count))
    return in_pools(f"{{taints: {taints}}}", count=2)


def many_rules(count=4000):
    networks = listed(f"10.0.{n}.0/24" for n in range(20))
    rules = aliased(f"{{cidr: {networks}, ports: {listed(['1'] * (count // 3))}}}", 32)
    return f"{HEAD}firewall:\n  egress: {rules}"


def many_labels(count=24_000):
    labels = mapped(f"{key}: 1" for key in keys(count))
    return f"{HEAD}pools:\n  a:\n    labels: &l {labels}\n    annotations: *l"


def many_taints_and_a_fault(count=770):
    return many_taints(count) + "poolz: 1"


def many_addresses(count=49_000):
    return f"{HEAD}pools:\n  a:\n    addresses: {aliased('127.64.2.200', count)}"


def many_host_names(count=49_000):
    return f"{HEAD}endpointNames: {aliased('.'.join('a' * 49), count)}"


def near_matches(count=19):
    """Returns names that fit their pattern up to the last character, which makes it backtrack."""
    name = ".".join(["a" * 62] * 3900) + "!"
    return f"{HEAD}registryMirrors:\n  ? {name}\n  : {aliased('x', count)}"


def near_secrets(count=1100):
    return in_patch(f"'{('://' + 'a' * 99 + ':' + 'PVE:' * 20 + 'token-secret: ' * 2 + '/') * count}'")


def nested_base64(count=8000):
    text = " ".join(f"{key}aaaaaa" for key in keys(count))
    for _ in range(2):
        text = " ".join(base64.b64encode(word.encode()).decode() for word in text.split())
    return in_patch(text)


ALL = [
    long_key_aliased,
    long_key_aliased_just_within_the_limit,
    wide_key_aliased,
    wide_text_aliased,
    long_text_aliased_in_faults,
    long_unknown_key_aliased,
    long_key_above_many_faults,
    long_key_above_many_secrets,
    long_patch_for_many_nodes,
    many_merges,
    nested_anchors,
    many_inline_values,
    many_inline_values_read_twice,
    many_directives,
    many_directives_and_tags,
    long_numbers,
    many_unknown_keys,
    many_bad_labels,
    many_bad_patches,
    many_secrets,
    many_patches,
    many_pools,
    many_retired_nodes,
    many_taints,
    many_distinct_taints,
    many_rules,
    many_labels,
    many_taints_and_a_fault,
    many_addresses,
    many_host_names,
    near_matches,
    near_secrets,
    nested_base64,
]
