package app

import (
	"cmp"
	"errors"
	"time"

	"github.com/semel/semel/internal/api"
	"github.com/semel/semel/internal/orchestrator"
)

// SagasConfig holds the flags of serve that concern sagas.
type SagasConfig struct {
	SagaStepTimeout time.Duration `group:"Sagas" placeholder:"DURATION" help:"How long one call to a participant may take (default: 10s, or --processor-timeout if that is shorter)."`
	SagaGiveUpAfter time.Duration `group:"Sagas" default:"20s" help:"How long a step before the pivot is retried before the saga is undone."`
	SagaParkAfter   time.Duration `group:"Sagas" default:"1h" help:"How long a compensation, an unknown pivot or a later step is retried before the saga is parked."`
}

func (a *App) wireSagas() error {
	config := orchestrator.Config{Renderer: api.SagaRenderer{}, Passive: a.node == nil}
	if node := a.node; node != nil {
		if min(node.SagaStepTimeout, node.SagaGiveUpAfter, node.SagaParkAfter) < 0 {
			return errors.New("--saga-step-timeout, --saga-give-up-after and --saga-park-after must not be negative")
		}
		config.StepTimeout = cmp.Or(node.SagaStepTimeout, min(10*time.Second, node.ProcessorTimeout))
		config.GiveUpAfter, config.ParkAfter = node.SagaGiveUpAfter, node.SagaParkAfter
	}
	a.Sagas = orchestrator.New(a.Store, a.Engine, a.Egress, a.Worker, config)
	a.tasks = append(a.tasks, a.Sagas.DrainAfter)
	return nil
}
