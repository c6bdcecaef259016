// Command bareproxy is the gateway's baseline: a reverse proxy with nothing added. It listens on a
// free port of loopback, and prints its URL.
package main

import (
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"
)

func main() {
	upstream := flag.String("upstream", "", "the URL to pass requests on to")
	idle := flag.Int("idle", 0, "how many connections to keep open")
	flag.Parse()
	target, err := url.Parse(*upstream)
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = &http.Transport{MaxIdleConnsPerHost: *idle}
	fmt.Printf("http://%s\n", listener.Addr())
	log.Fatal((&http.Server{Handler: proxy, ReadHeaderTimeout: time.Minute}).Serve(listener))
}
