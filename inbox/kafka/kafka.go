// Package kafka feeds an inbox from the topics that `semel relay` or Debezium fills.
package kafka

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/semel/semel/inbox"
)

// Consume handles each partition's events in order, as a member of a consumer group, and commits an offset only
// after the inbox has committed the event. options must name the brokers, the group and the topics. It outlasts
// outages and failures of the handler, and returns when ctx ends or a record is not an event.
func Consume(ctx context.Context, box *inbox.Inbox, options ...kgo.Opt) error {
	client, err := kgo.NewClient(append([]kgo.Opt{kgo.AutoCommitMarks(), kgo.AutoCommitInterval(time.Second)}, options...)...)
	if err != nil {
		return err
	}
	defer client.Close()
	for ctx.Err() == nil {
		fetches := client.PollRecords(ctx, 500)
		fetches.EachError(func(topic string, partition int32, err error) {
			if ctx.Err() == nil {
				box.Logger.Warn("inbox: cannot read from Kafka; trying again", "topic", topic, "partition", partition, "error", err)
			}
		})
		partitions, ctx := errgroup.WithContext(ctx)
		fetches.EachPartition(func(partition kgo.FetchTopicPartition) {
			partitions.Go(func() error {
				for _, record := range partition.Records {
					if err := box.Insist(ctx, record.Value); err != nil {
						return fmt.Errorf("%s partition %d offset %d: %w", record.Topic, record.Partition, record.Offset, err)
					}
					client.MarkCommitRecords(record)
				}
				return nil
			})
		})
		if err := partitions.Wait(); err != nil {
			return err
		}
	}
	return ctx.Err()
}
