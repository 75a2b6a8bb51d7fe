from tenantry.fleet.compact_model import CompactModel


class Size(CompactModel):
    cpu: int
    memory: int = 0


def test_a_changed_copy_leaves_the_shared_set_alone_and_equals_one_that_was_read():
    small = Size(cpu=1)
    large = small.model_copy(update={"memory": 8})
    assert large == Size.model_validate_json(large.model_dump_json()) != small
    assert small.model_fields_set is Size(cpu=2).model_fields_set == set()
