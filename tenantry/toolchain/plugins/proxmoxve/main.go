// Pulumi's bridge over the Terraform provider that the published proxmoxve plugin wraps.
// It stands in for that plugin, so it changes no behaviour and maps only what Tenantry declares.
package main

import (
	"context"
	"log"

	"github.com/bpg/terraform-provider-proxmox/fwprovider"
	sdkprovider "github.com/bpg/terraform-provider-proxmox/proxmoxtf/provider"
	pfbridge "github.com/pulumi/pulumi-terraform-bridge/v3/pkg/pf/tfbridge"
	"github.com/pulumi/pulumi-terraform-bridge/v3/pkg/tfbridge"
	sdkshim "github.com/pulumi/pulumi-terraform-bridge/v3/pkg/tfshim/sdk-v2"
	"github.com/pulumi/pulumi-terraform-bridge/v3/pkg/x/muxer"
	"github.com/pulumi/pulumi-terraform-bridge/v3/unstable/metadata"
)

// Set when linking.
var version string

// Terraform's name for each resource, and the type token of its class in the Python package.
var resources = map[string]*tfbridge.ResourceInfo{
	"proxmox_acl":                    {Tok: "proxmoxve:index/acl:Acl"},
	"proxmox_download_file":          {Tok: "proxmoxve:download/file:File"},
	"proxmox_virtual_environment_vm": {Tok: "proxmoxve:index/vmLegacy:VmLegacy"},
}

type dispatcher interface {
	ResolveDispatch(*tfbridge.ProviderInfo) (muxer.DispatchTable, error)
}

func main() {
	ctx := context.Background()
	halves := pfbridge.MuxShimWithPF(
		ctx, sdkshim.NewProvider(sdkprovider.ProxmoxVirtualEnvironment()), fwprovider.New(version)(),
	)
	info := tfbridge.ProviderInfo{
		P:            halves,
		Name:         "proxmox",
		Version:      version,
		Resources:    resources,
		MetadataInfo: tfbridge.NewProviderMetadata(nil),
	}
	info.SetAutonaming(255, "-")

	// The published plugin embeds this table; here it is worked out at start.
	table, err := halves.(dispatcher).ResolveDispatch(&info)
	if err == nil {
		err = metadata.Set(info.GetMetadata(), "mux", table)
	}
	if err != nil {
		log.Fatal(err)
	}
	pfbridge.MainWithMuxer(ctx, "proxmoxve", info, []byte(`{"name":"proxmoxve"}`))
}
