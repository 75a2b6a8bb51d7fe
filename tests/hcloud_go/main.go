// Command hcloud-go drives a Hetzner Cloud API with Hetzner's own Go client, and prints as JSON what that
// client understood. tests/contract/sandbox/hetzner/test_outside_client.py judges it.
//
// Usage: hcloud-go ENDPOINT TOKEN READ_ONLY_TOKEN
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
)

var (
	ctx    = context.Background()
	seen   = map[string]any{}
	client *hcloud.Client
	web    = map[string]string{"role": "web"}
	byRole = []hcloud.FirewallResource{{
		Type:          hcloud.FirewallResourceTypeLabelSelector,
		LabelSelector: &hcloud.FirewallResourceLabelSelector{Selector: "role=web"},
	}}
)

func main() {
	client = connect(os.Args[2])
	location := get(client.Location.GetByName(ctx, "hel1"))

	readCatalogue(location)
	network, firewall := createNetwork(), createFirewall()
	server := createServer(location, network)
	balancer := createLoadBalancer(location, network)
	volume := createVolume(server)
	resize(server)
	readPages()
	readServer(server)
	meetErrors(connect(os.Args[3]), server, firewall, balancer)

	wait(get(client.Server.DeleteWithResult(ctx, server)).Action)
	address := get(client.PrimaryIP.GetByName(ctx, "web"))
	seen["freedAddress"] = []any{address.AssigneeType, address.AssigneeID}
	wait(get(client.Firewall.RemoveResources(ctx, firewall, byRole))...)
	must(client.PrimaryIP.Delete(ctx, address))
	must(client.Volume.Delete(ctx, volume))
	must(client.LoadBalancer.Delete(ctx, balancer))
	must(client.Firewall.Delete(ctx, firewall))
	must(client.Network.Delete(ctx, network))
	seen["isGone"] = get(client.Server.GetByID(ctx, server.ID)) == nil
	check(json.NewEncoder(os.Stdout).Encode(seen))
}

func connect(token string) *hcloud.Client {
	quickly := hcloud.ConstantBackoff(10 * time.Millisecond)
	return hcloud.NewClient(
		hcloud.WithEndpoint(os.Args[1]),
		hcloud.WithToken(token),
		hcloud.WithPollOpts(hcloud.PollOpts{BackoffFunc: quickly}),
		hcloud.WithRetryOpts(hcloud.RetryOpts{BackoffFunc: quickly, MaxRetries: 5}),
	)
}

func readCatalogue(location *hcloud.Location) {
	seen["zone"] = location.NetworkZone
	offers := map[string]any{}
	for _, offer := range get(client.ServerType.GetByName(ctx, "cpx11")).Locations {
		offers[offer.Location.Name] = []bool{offer.Available, offer.IsDeprecated()}
	}
	seen["offers"] = offers
	pricing, response, err := client.Pricing.Get(ctx)
	check(err)
	monthly := pricing.LoadBalancerTypes[0].Pricings[0].Monthly
	seen["price"] = []string{monthly.Currency, monthly.Net}
	seen["rateLimit"] = response.Meta.Ratelimit.Limit
}

func createNetwork() *hcloud.Network {
	network := get(client.Network.Create(ctx, hcloud.NetworkCreateOpts{Name: "inner", IPRange: cidr("10.0.0.0/16")}))
	subnet := hcloud.NetworkSubnet{
		Type: hcloud.NetworkSubnetTypeCloud, NetworkZone: hcloud.NetworkZoneEUCentral, IPRange: cidr("10.0.1.0/24"),
	}
	wait(get(client.Network.AddSubnet(ctx, network, hcloud.NetworkAddSubnetOpts{Subnet: subnet})))
	seen["gateway"] = get(client.Network.GetByName(ctx, "inner")).Subnets[0].Gateway
	return network
}

func createFirewall() *hcloud.Firewall {
	rule := hcloud.FirewallRule{
		Direction: hcloud.FirewallRuleDirectionIn,
		Protocol:  hcloud.FirewallRuleProtocolTCP,
		Port:      hcloud.Ptr("50000"),
		SourceIPs: []net.IPNet{*cidr("198.51.100.0/24")},
	}
	options := hcloud.FirewallCreateOpts{Name: "nodes", Rules: []hcloud.FirewallRule{rule}, ApplyTo: byRole}
	made := get(client.Firewall.Create(ctx, options))
	wait(made.Actions...)
	seen["rule"] = []string{*made.Firewall.Rules[0].Port, made.Firewall.Rules[0].SourceIPs[0].String()}
	return made.Firewall
}

func createServer(location *hcloud.Location, network *hcloud.Network) *hcloud.Server {
	snapshots := hcloud.ImageListOpts{Type: []hcloud.ImageType{hcloud.ImageTypeSnapshot}}
	address := hcloud.PrimaryIPCreateOpts{Name: "web", Type: hcloud.PrimaryIPTypeIPv4, Location: location.Name}
	group := hcloud.PlacementGroupCreateOpts{Name: "apart", Type: hcloud.PlacementGroupTypeSpread}
	made := get(client.Server.Create(ctx, hcloud.ServerCreateOpts{
		Name:             "web",
		Labels:           web,
		Location:         location,
		ServerType:       get(client.ServerType.GetByName(ctx, "cx23")),
		Image:            must(client.Image.AllWithOpts(ctx, snapshots))[0],
		UserData:         "version: v1alpha1",
		StartAfterCreate: hcloud.Ptr(false),
		PlacementGroup:   get(client.PlacementGroup.Create(ctx, group)).PlacementGroup,
		PublicNet: &hcloud.ServerCreatePublicNet{
			EnableIPv4: true, EnableIPv6: true, IPv4: get(client.PrimaryIP.Create(ctx, address)).PrimaryIP,
		},
	}))
	seen["tooEarly"] = code(client.Server.Poweron(ctx, made.Server))
	wait(append(made.NextActions, made.Action)...)
	seen["made"] = get(client.Server.GetByID(ctx, made.Server.ID)).Status
	attachment := hcloud.ServerAttachToNetworkOpts{Network: network, IP: net.ParseIP("10.0.1.10")}
	wait(get(client.Server.AttachToNetwork(ctx, made.Server, attachment)))
	wait(get(client.Server.Poweron(ctx, made.Server)))
	return made.Server
}

func createLoadBalancer(location *hcloud.Location, network *hcloud.Network) *hcloud.LoadBalancer {
	made := get(client.LoadBalancer.Create(ctx, hcloud.LoadBalancerCreateOpts{
		Name: "front", Location: location, Network: network, LoadBalancerType: &hcloud.LoadBalancerType{Name: "lb11"},
	}))
	wait(made.Action)
	wait(get(client.LoadBalancer.AddService(ctx, made.LoadBalancer, hcloud.LoadBalancerAddServiceOpts{
		Protocol:        hcloud.LoadBalancerServiceProtocolTCP,
		ListenPort:      hcloud.Ptr(443),
		DestinationPort: hcloud.Ptr(30443),
		Proxyprotocol:   hcloud.Ptr(true),
		HealthCheck: &hcloud.LoadBalancerAddServiceOptsHealthCheck{
			Protocol: hcloud.LoadBalancerServiceProtocolTCP,
			Port:     hcloud.Ptr(30443),
			Interval: hcloud.Ptr(10 * time.Second),
			Timeout:  hcloud.Ptr(5 * time.Second),
			Retries:  hcloud.Ptr(3),
		},
	})))
	target := hcloud.LoadBalancerAddLabelSelectorTargetOpts{Selector: "role in (web,api)", UsePrivateIP: hcloud.Ptr(true)}
	wait(get(client.LoadBalancer.AddLabelSelectorTarget(ctx, made.LoadBalancer, target)))
	seen["sameTarget"] = code(client.LoadBalancer.AddLabelSelectorTarget(ctx, made.LoadBalancer, target))

	balancer := get(client.LoadBalancer.GetByName(ctx, "front"))
	service, selected := balancer.Services[0], balancer.Targets[0].Targets
	seen["service"] = []any{service.ListenPort, service.DestinationPort, service.HealthCheck.Interval.String()}
	seen["targets"] = []any{len(selected), selected[0].UsePrivateIP, selected[0].HealthStatus[0].Status}
	seen["balancer"] = []any{balancer.PublicNet.IPv4.IP.IsLoopback(), balancer.PrivateNet[0].IP}
	return balancer
}

func createVolume(server *hcloud.Server) *hcloud.Volume {
	made := get(client.Volume.Create(ctx, hcloud.VolumeCreateOpts{Name: "data", Size: 10, Server: server}))
	wait(append(made.NextActions, made.Action)...)
	wait(get(client.Volume.Resize(ctx, made.Volume, 20)))
	volume := get(client.Volume.GetByName(ctx, "data"))
	seen["volume"] = []any{volume.Size, volume.Status, volume.Server.ID == server.ID}
	return volume
}

func resize(server *hcloud.Server) {
	larger := hcloud.ServerChangeTypeOpts{ServerType: &hcloud.ServerType{Name: "cx33"}}
	seen["resizeWhileOn"] = code(client.Server.ChangeType(ctx, server, larger))
	wait(get(client.Server.Poweroff(ctx, server)))
	wait(get(client.Server.ChangeType(ctx, server, larger)))
}

func readPages() {
	pages := hcloud.ServerTypeListOpts{ListOpts: hcloud.ListOpts{PerPage: 4}}
	seen["serverTypes"] = len(must(client.ServerType.AllWithOpts(ctx, pages)))
}

func readServer(server *hcloud.Server) {
	found := must(client.Server.AllWithOpts(ctx, hcloud.ServerListOpts{ListOpts: hcloud.ListOpts{LabelSelector: "role"}}))[0]
	seen["server"] = map[string]any{
		"isSame":   found.ID == server.ID,
		"status":   found.Status,
		"location": found.Location.Name,
		"size":     []any{found.ServerType.Name, found.ServerType.Cores, found.PrimaryDiskSize},
		"public":   []any{found.PublicNet.IPv4.IP.IsLoopback(), found.PublicNet.IPv6.Network != nil},
		"private":  found.PrivateNet[0].IP,
		"group":    found.PlacementGroup.Name,
		"attached": []int{len(found.PublicNet.Firewalls), len(found.LoadBalancers), len(found.Volumes)},
	}
}

func meetErrors(reader *hcloud.Client, server *hcloud.Server, firewall *hcloud.Firewall, balancer *hcloud.LoadBalancer) {
	seen["readOnly"] = code(reader.Server.Poweroff(ctx, server))
	seen["stranger"] = code(connect("unknown").Server.GetByID(ctx, server.ID))
	seen["sameName"] = code(client.Network.Create(ctx, hcloud.NetworkCreateOpts{Name: "inner", IPRange: cidr("10.1.0.0/16")}))
	response, err := client.Firewall.Delete(ctx, firewall)
	seen["inUse"] = code("", response, err)

	protect := func(wanted bool) {
		options := hcloud.LoadBalancerChangeProtectionOpts{Delete: &wanted}
		wait(get(client.LoadBalancer.ChangeProtection(ctx, balancer, options)))
	}
	protect(true)
	response, err = client.LoadBalancer.Delete(ctx, balancer)
	seen["protected"] = code("", response, err)
	protect(false)

	_, _, err = client.Server.Update(ctx, server, hcloud.ServerUpdateOpts{Name: "not_a_hostname"})
	var refusal hcloud.Error
	if errors.As(err, &refusal) {
		seen["invalidField"] = refusal.Details.(hcloud.ErrorDetailsInvalidInput).Fields[0].Name
	}
	// The test has arranged for this action to fail.
	var failure hcloud.ActionError
	if errors.As(client.Action.WaitFor(ctx, get(client.Server.Reset(ctx, server))), &failure) {
		seen["failedAction"] = failure.Code
	}
}

func wait(actions ...*hcloud.Action) {
	check(client.Action.WaitFor(ctx, actions...))
}

func code[T any](_ T, _ *hcloud.Response, err error) hcloud.ErrorCode {
	var refusal hcloud.Error
	errors.As(err, &refusal)
	return refusal.Code
}

func cidr(text string) *net.IPNet {
	_, network, err := net.ParseCIDR(text)
	check(err)
	return network
}

func get[T any](value T, _ *hcloud.Response, err error) T {
	return must(value, err)
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
