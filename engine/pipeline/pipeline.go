// Package pipeline runs a user's command once for each new range of a sequence, interval of time or file.
package pipeline

import (
	"context"
	"embed"

	"freshet/engine/catalog"
)

// SQL holds the functions that define and run pipelines.
//
//go:embed sql
var SQL embed.FS

// Outcome says what a step has left to do.
type Outcome string

// After any other outcome the next step can follow at once.
const (
	Done    Outcome = "done"
	Waiting Outcome = "waiting"
)

// Step runs a pipeline's command at most once. Its progress commits with it.
func Step(ctx context.Context, leader *catalog.Leader, id int32) (outcome Outcome, err error) {
	err = leader.Attempt(ctx, func() error {
		return leader.Call(ctx, catalog.Into(&outcome), "SELECT freshet_private.step_for_leader($1)", id)
	}, "freshet_private.record_pipeline_failure", id)
	return outcome, err
}
