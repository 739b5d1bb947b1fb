package localpg

import (
	"errors"
	"fmt"
	"net"
	"sync"
)

// The system takes the ports of outgoing connections from above these, so none is taken before its server listens.
const (
	firstPort, lastPort = 20000, 32000
	blockSize           = 1000
)

var ports struct {
	sync.Mutex
	// claim listens on the first port of this process's block, which keeps other processes out of it.
	claim       net.Listener
	block, used int
}

func loopback(port int) string { return fmt.Sprint("127.0.0.1:", port) }

// FreeAddress returns a loopback address on which nothing listens.
func FreeAddress() (string, error) {
	ports.Lock()
	defer ports.Unlock()
	for block := firstPort; ports.claim == nil && block < lastPort; block += blockSize {
		ports.claim, _ = net.Listen("tcp", loopback(block)) // nil if it is taken
		ports.block = block
	}
	for range blockSize {
		address := loopback(ports.block + 1 + ports.used%(blockSize-1))
		ports.used++
		if listener, err := net.Listen("tcp", address); err == nil {
			return address, listener.Close()
		}
	}
	return "", errors.New("no loopback port is free")
}
