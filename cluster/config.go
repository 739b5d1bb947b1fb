package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/raft"
)

// Config is what the command line says of a node. With no address in it, the node is alone.
type Config struct {
	DataDir, ID string
	// Advertise is the address at which other nodes reach Listen.
	Listen, Advertise string
	// Peers lists the founding nodes as id=host:port.
	Peers  []string
	Join   string
	Secret string
}

var validID = regexp.MustCompile(`^[\w-]([\w.-]{0,61}[\w-])?$`)

// Alone reports whether the node neither reaches other nodes nor can be reached by them.
func (c Config) Alone() bool { return c.Listen+c.Advertise+c.Join == "" && len(c.Peers) == 0 }

// complete checks the settings, fills in those that follow from others, and returns the founding nodes.
func (c *Config) complete() (founders []raft.Server, err error) {
	if c.Alone() {
		c.ID = cmp.Or(c.ID, "1")
	}
	if !validID.MatchString(c.ID) {
		return nil, errors.New("--node-id must name this node, in at most 63 letters, digits, dots, dashes and underscores")
	} else if c.Alone() {
		return []raft.Server{{ID: soleID, Address: soleAddress}}, nil
	}
	if founders, err = parsePeers(c.Peers); err != nil {
		return nil, fmt.Errorf("--peers: %w", err)
	}
	if len(founders) > 0 {
		own := slices.IndexFunc(founders, func(s raft.Server) bool { return string(s.ID) == c.ID })
		if c.Join != "" {
			return nil, errors.New("--peers founds a cluster and --join enters one: give only one of them")
		} else if own < 0 {
			return nil, fmt.Errorf("--peers must list this node, %q, too", c.ID)
		}
		c.Advertise = cmp.Or(c.Advertise, string(founders[own].Address))
	}
	c.Listen, c.Advertise = cmp.Or(c.Listen, c.Advertise), cmp.Or(c.Advertise, c.Listen)
	if c.Listen == "" {
		return nil, errors.New("--join needs --raft-listen, the address for traffic between nodes")
	} else if err := checkAddress(c.Advertise); err != nil {
		return nil, fmt.Errorf("%w; set --raft-advertise", err)
	} else if c.Join != "" {
		return nil, checkAddress(c.Join)
	} else if len(founders) == 0 {
		founders = []raft.Server{{ID: raft.ServerID(c.ID), Address: raft.ServerAddress(c.Advertise)}}
	}
	return founders, nil
}

// parsePeers sorts by id, since every founder must write the same first entry to its log.
func parsePeers(peers []string) (servers []raft.Server, _ error) {
	for _, peer := range strings.FieldsFunc(strings.Join(peers, ","), func(r rune) bool { return r == ',' || r == '\n' }) {
		id, address, named := strings.Cut(peer, "=")
		if id, address = strings.TrimSpace(id), strings.TrimSpace(address); id == "" && !named {
			continue
		} else if !named || !validID.MatchString(id) {
			return nil, fmt.Errorf("%q is not of the form id=host:port", peer)
		} else if err := checkAddress(address); err != nil {
			return nil, err
		}
		server := raft.Server{ID: raft.ServerID(id), Address: raft.ServerAddress(address)}
		if slices.ContainsFunc(servers, func(s raft.Server) bool { return s.ID == server.ID || s.Address == server.Address }) {
			return nil, fmt.Errorf("%q repeats an id or an address", peer)
		}
		servers = append(servers, server)
	}
	slices.SortFunc(servers, func(a, b raft.Server) int { return cmp.Compare(a.ID, b.ID) })
	return servers, nil
}

func checkAddress(address string) error {
	host, port, err := net.SplitHostPort(address)
	if err != nil || host == "" || port == "" || port == "0" || net.ParseIP(host).IsUnspecified() {
		return fmt.Errorf("%q is not a host:port that other nodes can reach", address)
	}
	return nil
}
