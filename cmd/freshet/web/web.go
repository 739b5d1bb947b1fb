// Package web serves a node's HTTP address: the probes, the metrics and the status page. It changes nothing.
package web

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/url"
	"time"

	"freshet/engine/status"
)

const (
	headerTimeout = 10 * time.Second
	reportTimeout = 8 * time.Second
)

// Server answers from what a node tells it.
type Server struct {
	Ready func() error
	// Report has so many refreshes of each table.
	Report  func(ctx context.Context, refreshes int) status.Report
	Metrics *Metrics
}

// Serve returns when ctx is done.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := s.Ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
	routes.Handle("GET /metrics", s.reporting(1, s.Metrics.serve))
	routes.Handle("GET /{$}", s.reporting(plottedRefreshes, servePage))
	routes.Handle("GET /status.json", s.reporting(1, func(w http.ResponseWriter, _ *http.Request, report status.Report) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(report) // the client may be gone
	}))
	server := &http.Server{Handler: routes, ReadHeaderTimeout: headerTimeout}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (s *Server) reporting(refreshes int, serve func(http.ResponseWriter, *http.Request, status.Report)) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		if isRebound(request) {
			http.Error(w, "this address answers only to localhost; forward requests without their Host header", http.StatusMisdirectedRequest)
			return
		}
		ctx, cancel := context.WithTimeout(request.Context(), reportTimeout)
		defer cancel()
		serve(w, request, s.Report(ctx, refreshes))
	}
}

// isRebound reports whether a request reached loopback under another name, as one from a web page can.
func isRebound(request *http.Request) bool {
	local, host := request.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr), (&url.URL{Host: request.Host}).Hostname()
	return local.IP.IsLoopback() && host != "localhost" && net.ParseIP(host) == nil
}
