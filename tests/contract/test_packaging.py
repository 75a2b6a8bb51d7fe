"""What `pip install` puts in a user's environment."""

from zipfile import ZipFile

import pytest

from tests.support import packaging


@pytest.mark.parametrize("from_sdist", [False, True], ids=["from the checkout", "from the sdist"])
def test_the_wheel_holds_one_typed_package_and_the_module_that_released_programs_import(tmp_path, from_sdist):
    with ZipFile(packaging.build_wheel(tmp_path, from_sdist=from_sdist)) as wheel:
        files = packaging.without_metadata(wheel.namelist())
    assert {path.partition("/")[0] for path in files} == {"tenantry", "components"}
    assert "tenantry/py.typed" in files
    assert files == packaging.expected_files("ls-files", "--cached", "--others", "--exclude-standard")
