// Package types names the packages that the sandbox's CRDs are generated from, so that go.mod keeps them.
package types

import (
	_ "kubevirt.io/api/core/v1"
	_ "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
)
