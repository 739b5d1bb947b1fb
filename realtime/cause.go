package realtime

import "strings"

// causes gives a word of each obstacle that the functions in sql can report, and its label.
var causes = [][2]string{
	{"truncated", "source_changed"}, {"definition", "source_changed"}, {"being loaded", "loading"}, {"rebuilt", "loading"},
	{"has written", "own_write"}, {"capture", "capture_behind"}, {"serializable", "isolation"}, {"snapshot", "isolation"},
	{"state", "large_change"}, {"incremental plan", "no_plan"},
}

// Cause returns one of a few labels for the reason that a read gave for falling back.
func Cause(obstacle string) string {
	for _, cause := range causes {
		if strings.Contains(obstacle, cause[0]) {
			return cause[1]
		}
	}
	return "other"
}
