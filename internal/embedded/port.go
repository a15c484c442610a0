package embedded

import (
	"math/rand/v2"
	"net"
	"strconv"
	"sync/atomic"
)

// These lie below the ports that the kernel hands out by itself, so none is taken while its server starts or is down.
const firstPort, ports = 12_000, 20_000

var (
	portOffset = rand.Uint32N(ports)
	portsTried atomic.Uint32
)

// FreeAddress returns a loopback address that nothing listens on, and that it has not returned lately.
func FreeAddress() (address string, err error) {
	for range 100 {
		address = "127.0.0.1:" + strconv.Itoa(int(firstPort+(portOffset+portsTried.Add(1))%ports))
		if err = tryListen(address); err == nil {
			break
		}
	}
	return address, err
}

func tryListen(address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	return listener.Close()
}
