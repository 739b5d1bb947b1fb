package proxy

import (
	"fmt"

	"freshet/rewrite"
)

func (s *session) addLoad(cue string) {
	s.loadsMutex.Lock()
	defer s.loadsMutex.Unlock()
	s.loads = append(s.loads, cue)
}

func (s *session) takeLoads() (cues []string) {
	s.loadsMutex.Lock()
	defer s.loadsMutex.Unlock()
	cues, s.loads = s.loads, nil
	return cues
}

// awaitLoads holds the client until the tables that it has just committed are loaded, and removes a new
// table that cannot be. It waits in the client's own session, so cancel requests and timeouts apply.
// Errors are traced to cause unless it is nil.
func (s *session) awaitLoads(cause *rewrite.Statement) (loaded bool, err error) {
	cues := s.takeLoads()
	if !s.isIdle() {
		return true, nil
	}
	for _, cue := range cues {
		var table uint32
		var created bool
		if _, err := fmt.Sscanf(cue, "%d, %t", &table, &created); err != nil {
			continue // not from our functions
		}
		loaded, err := s.runOwn(request{statement: cause}, fmt.Sprintf("CALL freshet_internal.await_load(%d)", table))
		// Postgres signals a cancel twice, and the second can land here.
		for tries, removed := 0, loaded || !created; err == nil && !removed && tries < 2; tries++ {
			removed, err = s.runOwn(request{}, fmt.Sprintf("CALL freshet_internal.abandon_load(%d)", table))
		}
		if err != nil || !loaded {
			return false, err
		}
	}
	return true, nil
}
