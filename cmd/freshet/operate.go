package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"freshet/engine"
	"freshet/engine/status"
)

type upstreamFlag struct {
	Upstream string `required:"" placeholder:"URL" help:"libpq URL or keyword string for the service role. Of several hosts, the primary is used."`
}

func (f upstreamFlag) config() (*pgxpool.Config, error) {
	config, err := pgxpool.ParseConfig(f.Upstream)
	if err != nil {
		return nil, fmt.Errorf("--upstream: %w", err)
	}
	return config, nil
}

func (f upstreamFlag) operate(ctx context.Context, work func(*engine.Operator) error) error {
	config, err := f.config()
	if err != nil {
		return err
	}
	operator, err := engine.Operate(ctx, config)
	if err != nil {
		return err
	}
	defer operator.Close(ctx)
	return work(operator)
}

type doctorCommand struct{ upstreamFlag }

func (doctorCommand) Help() string {
	return "It changes nothing, and fails only for what stops Freshet from working.\n\nExample:\n\n    freshet doctor --upstream postgres://service@db.example/shop"
}

func (c *doctorCommand) Run(ctx context.Context) error {
	return c.operate(ctx, func(operator *engine.Operator) error {
		findings, err := operator.Examine(ctx)
		for _, finding := range findings {
			printFinding(finding)
		}
		if slices.ContainsFunc(findings, func(f status.Finding) bool { return f.Severity == "error" }) {
			return errors.New("the errors above stop Freshet from working")
		}
		return err
	})
}

func printFinding(finding status.Finding) {
	fmt.Printf("%-8s %s: %s\n", finding.Severity, finding.Check, printable(finding.Detail))
	if finding.Fix != "" {
		fmt.Printf("%12s%s\n", "", printable(finding.Fix))
	}
}

type uninstallCommand struct {
	upstreamFlag
	Yes bool `help:"Do not ask first." env:"-"`
}

func (uninstallCommand) Help() string {
	return "Stop every node first. Stream tables stay as plain tables with their stored rows.\n\nExample:\n\n    freshet uninstall --upstream postgres://service@db.example/shop"
}

func (c *uninstallCommand) Run(ctx context.Context) error {
	return c.operate(ctx, func(operator *engine.Operator) error {
		databases, err := operator.Installed(ctx)
		if err != nil {
			return err
		} else if len(databases) == 0 {
			fmt.Println("Freshet is not installed on this server.")
			return nil
		}
		if !c.Yes && !confirm(ctx, fmt.Sprintf("Remove Freshet, with its pipelines, alerts and publications, from %q?", databases)) {
			return errors.New("nothing was removed; answer yes, or pass --yes")
		}
		for _, database := range databases {
			if err := operator.Uninstall(ctx, database); err != nil {
				return err
			}
			fmt.Printf("Removed Freshet from %q.\n", database)
		}
		return nil
	})
}

func confirm(ctx context.Context, question string) bool {
	fmt.Print(question, " [y/N] ")
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n') // no input means no
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		return answer == "y" || answer == "yes"
	case <-ctx.Done():
		return false
	}
}
