// Command go-proxmox drives a Proxmox API with github.com/luthermonson/go-proxmox, and prints as JSON what
// that client understood. tests/contract/sandbox/test_outside_client.py judges it.
//
// Usage: go-proxmox ENDPOINT CA_FILE ADMIN PASSWORD IMAGE_URL
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"time"

	proxmox "github.com/luthermonson/go-proxmox"
)

const (
	pool = "tenantry/outside"
	user = "outside@pve"
	vmid = 500
)

var (
	ctx  = context.Background()
	seen = map[string]any{}
)

func main() {
	endpoint, authority, imageURL := os.Args[1]+"/api2/json", proxmox.WithRootCAFile(os.Args[2]), os.Args[5]
	login := &proxmox.Credentials{Username: os.Args[3], Password: os.Args[4]}
	admin := proxmox.NewClient(endpoint, authority, proxmox.WithCredentials(login))

	readSite(admin)
	token := grantPool(admin)
	vm := createVM(admin, imageURL)
	changeVM(admin, vm)
	readAsToken(proxmox.NewClient(endpoint, authority, proxmox.WithAPIToken(token.FullTokenID, token.Value)))
	deleteVM(admin)
	check(json.NewEncoder(os.Stdout).Encode(seen))
}

func readSite(client *proxmox.Client) {
	seen["release"] = must(client.Version(ctx)).Release
	cluster := must(client.Cluster(ctx))
	seen["quorate"], seen["members"] = cluster.Quorate, len(cluster.Nodes)
	seen["nextID"] = must(cluster.NextID(ctx))
	seen["hosts"] = each(must(client.Nodes(ctx)), func(n *proxmox.NodeStatus) any { return n.Node + " " + n.Status })

	node := must(client.Node(ctx, "pve1"))
	seen["cpus"], seen["memory"] = node.CPUInfo.CPUs, node.Memory.Total
	seen["bridges"] = each(must(node.Networks(ctx, "any_bridge")), func(n *proxmox.NodeNetwork) any { return n.Iface })
	seen["storages"] = each(must(node.Storages(ctx)), func(s *proxmox.Storage) any {
		return []any{s.Name, s.Type, s.Active}
	})
}

func grantPool(client *proxmox.Client) proxmox.NewAPIToken {
	check(client.NewPool(ctx, pool, "a: comment"))
	check(client.NewRole(ctx, "Outside", "VM.Audit,VM.PowerMgmt"))
	check(client.NewUser(ctx, &proxmox.NewUser{UserID: user, Enable: true}))
	token := must(must(client.User(ctx, user)).NewAPIToken(ctx, proxmox.Token{TokenID: "one", Privsep: true}))
	grant := proxmox.ACLOptions{Path: "/pool/" + pool, Roles: "Outside", Users: user, Tokens: token.FullTokenID}
	check(client.UpdateACL(ctx, grant))

	granted := slices.DeleteFunc(must(client.ACL(ctx)), func(a *proxmox.ACL) bool { return a.RoleID != "Outside" })
	seen["acl"] = each(granted, func(a *proxmox.ACL) any { return a.Type + " " + a.UGID })
	seen["isUserListed"] = slices.ContainsFunc(must(client.Users(ctx)), func(u *proxmox.User) bool { return u.UserID == user })
	seen["isRoleListed"] = slices.ContainsFunc(must(client.Roles(ctx)), func(r *proxmox.Role) bool { return r.RoleID == "Outside" })
	return token
}

func createVM(client *proxmox.Client, imageURL string) *proxmox.VirtualMachine {
	node := client.NodeRef("pve1")
	finish(must(node.Storage(ctx, "local")).DownloadURL(ctx, "import", "talos.qcow2", imageURL))
	created := finish(node.NewVirtualMachine(ctx, vmid, []proxmox.VirtualMachineOption{
		{Name: "name", Value: "outside"},
		{Name: "pool", Value: pool},
		{Name: "cores", Value: 2},
		{Name: "memory", Value: 2048},
		{Name: "scsi0", Value: "local-lvm:0,import-from=local:import/talos.qcow2"},
		{Name: "net0", Value: "virtio,bridge=vmbr0,tag=7"},
	}...))
	seen["task"] = []any{created.Type, created.ID, created.User, !created.StartTime.IsZero()}
	seen["log"] = must(created.Log(ctx, 0, 50))

	_, err := node.NewVirtualMachine(ctx, vmid)
	seen["takenID"] = fmt.Sprint(err)
	vm := must(node.VirtualMachine(ctx, vmid))
	finish(vm.Start(ctx))
	return vm
}

func changeVM(client *proxmox.Client, vm *proxmox.VirtualMachine) {
	finish(vm.ResizeDisk(ctx, "scsi0", "20G"))
	seen["shrink"] = fmt.Sprint(wait(must(vm.ResizeDisk(ctx, "scsi0", "10G"))))
	finish(vm.Config(ctx, proxmox.VirtualMachineOption{Name: "cores", Value: 4}))
	for _, option := range *must(vm.Pending(ctx)) {
		if option.Pending != nil {
			seen["pending"] = []any{option.Key, option.Value, option.Pending}
		}
	}
	_, err := vm.Migrate(ctx, &proxmox.VirtualMachineMigrateOptions{Target: "pve1"})
	seen["isOwnHostABadTarget"] = proxmox.IsBadRequest(err)

	check(vm.FirewallOptionSet(ctx, &proxmox.FirewallVirtualMachineOption{Enable: true, PolicyIn: "DROP"}))
	rule := proxmox.FirewallRule{Type: "in", Action: "ACCEPT", Proto: "tcp", Dport: "6443", Enable: 1}
	check(vm.NewFirewallRule(ctx, &rule))
	// FirewallOptionGet decodes into a nil pointer, and so returns nothing whatever the server says.
	var options proxmox.FirewallVirtualMachineOption
	check(client.Get(ctx, "/nodes/pve1/qemu/500/firewall/options", &options))
	seen["policy"] = options.PolicyIn
	seen["rules"] = each(must(vm.FirewallRules(ctx)), func(r *proxmox.FirewallRule) any { return []any{r.Action, r.Dport} })

	finish(vm.Migrate(ctx, &proxmox.VirtualMachineMigrateOptions{Target: "pve2", Online: true, WithLocalDisks: true}))
	disks := must(client.NodeRef("pve2").StorageRef("local-lvm").GetContent(ctx))
	seen["disks"] = each(disks, func(d *proxmox.StorageContent) any { return []any{d.Volid, d.Size, d.VMID} })
	members := must(client.Pool(ctx, pool)).Members
	seen["pool"] = each(members, func(m proxmox.ClusterResource) any { return []any{m.VMID, m.Node} })
}

func readAsToken(client *proxmox.Client) {
	listed := must(must(client.Cluster(ctx)).Resources(ctx, "vm"))
	seen["visible"] = each(listed, func(r *proxmox.ClusterResource) any { return r.VMID })
	seen["privileges"] = must(client.Permissions(ctx, &proxmox.PermissionsOptions{Path: "/vms/500"}))

	vm := must(client.NodeRef("pve2").VirtualMachine(ctx, vmid))
	seen["vm"] = []any{vm.Name, vm.Status, vm.CPUs, vm.MaxMem, vm.VirtualMachineConfig.Memory}
	_, err := vm.ResizeDisk(ctx, "scsi0", "30G")
	seen["isResizeForbidden"] = proxmox.IsForbidden(err)
	seen["tokensTask"] = finish(vm.Shutdown(ctx)).User
}

func deleteVM(client *proxmox.Client) {
	node := client.NodeRef("pve2")
	finish(must(node.VirtualMachine(ctx, vmid)).Delete(ctx, &proxmox.VirtualMachineDeleteOptions{Purge: true}))
	_, err := node.VirtualMachine(ctx, vmid)
	seen["deleted"] = fmt.Sprint(err)
	check(must(client.User(ctx, user)).Delete(ctx))
	check(must(client.Pool(ctx, pool)).Delete(ctx))
}

func wait(task *proxmox.Task) error {
	return task.Wait(ctx, 20*time.Millisecond, time.Minute)
}

func finish(task *proxmox.Task, err error) *proxmox.Task {
	check(err)
	check(wait(task))
	return task
}

func each[T any](items []T, describe func(T) any) []any {
	described := []any{}
	for _, item := range items {
		described = append(described, describe(item))
	}
	return described
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// check panics, since the stack trace says which call failed.
func check(err error) {
	if err != nil {
		panic(err)
	}
}
