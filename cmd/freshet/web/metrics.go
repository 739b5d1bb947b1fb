package web

import (
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"freshet/engine/status"
)

// Metrics holds what a node counts itself. The rest is read from Postgres at each scrape.
type Metrics struct {
	registry   *prometheus.Registry
	fallbacks  *prometheus.CounterVec
	fenceWaits *prometheus.HistogramVec
}

// NewMetrics returns metrics that ask a function for the number of clients.
func NewMetrics(connections func() int64) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(registry)
	factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "freshet_client_connections", Help: "Clients connected to this node."},
		func() float64 { return float64(connections()) })
	return &Metrics{
		registry: registry,
		fallbacks: factory.NewCounterVec(prometheus.CounterOpts{Name: "freshet_fallbacks_total", Help: "Reads through this node that could not use pending changes."},
			[]string{"database", "stream_table", "reason"}),
		fenceWaits: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "freshet_fence_wait_seconds", Help: "How long readers waited for this node to capture.", Buckets: prometheus.ExponentialBuckets(0.00025, 4, 8),
		}, []string{"database"}),
	}
}

// label mends a name in another encoding, which the library would panic on.
func label(name string) string { return strings.ToValidUTF8(name, "?") }

// CountFallback counts one read.
func (m *Metrics) CountFallback(database, table, reason string) {
	m.fallbacks.WithLabelValues(label(database), label(table), reason).Inc()
}

// FenceWaited records one reader's wait.
func (m *Metrics) FenceWaited(database string, waited time.Duration) {
	m.fenceWaits.WithLabelValues(label(database)).Observe(waited.Seconds())
}

func (m *Metrics) serve(w http.ResponseWriter, request *http.Request, report status.Report) {
	promhttp.HandlerFor(prometheus.Gatherers{m.registry, reported(report)}, promhttp.HandlerOpts{}).ServeHTTP(w, request)
}

func reported(report status.Report) prometheus.Gatherer {
	registry := prometheus.NewRegistry()
	gauge := func(name, help string, labels ...string) func(value float64, labels ...string) {
		vector := promauto.With(registry).NewGaugeVec(prometheus.GaugeOpts{Namespace: "freshet", Name: name, Help: help}, labels)
		return func(value float64, labels ...string) { vector.WithLabelValues(labels...).Set(value) }
	}
	var (
		up             = gauge("database_up", "Whether this node could ask the database.", "database")
		captureLag     = gauge("capture_lag_bytes", "WAL that has not reached the change buffers.", "database")
		retained       = gauge("retained_wal_bytes", "WAL that the slot keeps Postgres from removing.", "database")
		pending        = gauge("pending_changes", "Buffered changes that the stored rows lack.", "database", "stream_table")
		staleness      = gauge("staleness_seconds", "Age of the stored rows while changes are pending.", "database", "stream_table")
		refreshTime    = gauge("last_refresh_duration_seconds", "How long the latest refresh took.", "database", "stream_table")
		refreshErrors  = gauge("refresh_consecutive_errors", "Refreshes that failed since one succeeded.", "database", "stream_table")
		pipelineErrors = gauge("pipeline_consecutive_errors", "Runs that failed since one succeeded.", "database", "pipeline")
		subscriberLag  = gauge("subscriber_lag_bytes", "WAL that a subscriber has not confirmed.", "database", "slot")
		lagging        = gauge("subscriber_lagging", "Whether that is past --publication-lag-warn.", "database", "slot")
	)
	truth := map[bool]float64{true: 1}
	gauge("raft_leader", "Whether this node leads.")(truth[report.Leading])
	gauge("build_info", "The release.", "version")(1, report.Version)
	for _, name := range report.Unreachable {
		up(0, label(name))
	}
	for _, db := range report.Databases {
		if up(1, db.Name); db.Capture != nil {
			captureLag(db.Capture.BehindBytes, db.Name)
			retained(db.Capture.RetainedBytes, db.Name)
		}
		for _, table := range db.StreamTables {
			pending(float64(table.PendingChanges), db.Name, table.Name)
			staleness(table.StalenessSeconds, db.Name, table.Name)
			refreshErrors(float64(table.ConsecutiveErrors), db.Name, table.Name)
			for _, refresh := range table.Refreshes {
				refreshTime(refresh.DurationMS/1000, db.Name, table.Name)
			}
		}
		for _, pipeline := range db.Pipelines {
			pipelineErrors(float64(pipeline.ConsecutiveErrors), db.Name, pipeline.Name)
		}
		for _, subscriber := range db.Subscribers {
			subscriberLag(float64(subscriber.LagBytes), db.Name, subscriber.Slot)
			lagging(truth[subscriber.Lagging], db.Name, subscriber.Slot)
		}
	}
	return registry
}
