package cluster

import (
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
)

func TestPeersAreReadAsPeopleTypeThem(t *testing.T) {
	config := Config{ID: "b", Peers: []string{" c = [::1]:3", "b=two.example:2\r\n", "a=127.0.0.1:1", " "}}
	founders, err := config.complete()
	require.NoError(t, err)
	require.Equal(t, []raft.Server{{ID: "a", Address: "127.0.0.1:1"}, {ID: "b", Address: "two.example:2"}, {ID: "c", Address: "[::1]:3"}}, founders)
	require.Equal(t, "two.example:2", config.Listen)
}

func TestWrongSettingsAreRefusedWithTheCause(t *testing.T) {
	for cause, config := range map[string]Config{
		"--node-id must name":        {Peers: []string{"a=h:1"}},
		"must list this node":        {ID: "b", Peers: []string{"a=h:1"}},
		"not of the form":            {ID: "a", Peers: []string{"h:1"}},
		`"h" is not a host:port`:     {ID: "a", Peers: []string{"a=h"}},
		"repeats an id":              {ID: "a", Peers: []string{"a=h:1", "b=h:1"}},
		"only one of them":           {ID: "a", Peers: []string{"a=h:1"}, Join: "h:2"},
		"--join needs --raft-listen": {ID: "a", Join: "h:2"},
		"set --raft-advertise":       {ID: "a", Join: "h:2", Listen: "0.0.0.0:1"},
		"at least 16 characters":     {ID: "a", Peers: []string{"a=127.0.0.1:1"}, Secret: "short"},
	} {
		_, err := Open(config, nil)
		require.ErrorContains(t, err, cause)
	}
}
