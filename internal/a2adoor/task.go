package a2adoor

import (
	"cmp"
	"encoding/json"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/semel-dev/semel/internal/a2awire"
	"github.com/semel-dev/semel/schemas"
)

// A2A has no state for doubt. Working is the one that invites neither a retry nor trust.
var taskStates = map[schemas.State]a2a.TaskState{
	schemas.Pending: a2a.TaskStateSubmitted, schemas.Running: a2a.TaskStateWorking, schemas.Unknown: a2a.TaskStateWorking,
	schemas.AwaitingApproval: a2a.TaskStateSubmitted,
	schemas.Committed:        a2a.TaskStateCompleted, schemas.Failed: a2a.TaskStateFailed, schemas.Canceled: a2a.TaskStateCanceled,
}

// taskOf shows an intent as a task, with whatever the agent behind it produced.
func taskOf(in *schemas.Intent) *a2a.Task {
	var (
		sent   a2awire.Message
		answer a2awire.Answer
	)
	body := in.Result
	if body == nil && in.Error != nil {
		body = in.Error.Body
	}
	_ = json.Unmarshal(in.Args, &sent) // another door's arguments name no context
	if json.Unmarshal(body, &answer) != nil {
		answer = a2awire.Answer{}
	}
	task := &a2a.Task{
		ID: a2a.TaskID(in.ID), ContextID: cmp.Or(sent.ContextID, answer.ContextID, in.ID),
		Status:   a2a.TaskStatus{State: taskStates[in.State], Timestamp: &in.UpdatedAt},
		Metadata: map[string]any{"dev.semel/state": string(in.State), "dev.semel/duplicate": in.Duplicate},
	}
	for _, artifact := range answer.Artifacts {
		task.Artifacts = append(task.Artifacts, &a2a.Artifact{
			ID: artifact.ID, Name: artifact.Name, Description: artifact.Description, Parts: a2a.ContentParts(artifact.Parts),
		})
	}
	if parts := a2a.ContentParts(answer.Parts); len(parts) > 0 || answer.Status.State == "" && in.Result != nil {
		if len(parts) == 0 {
			parts = a2a.ContentParts{a2a.NewDataPart(in.Result)} // a person's result, or one that was cut
		}
		task.Artifacts = append(task.Artifacts, &a2a.Artifact{ID: "answer", Parts: parts})
	}

	var words a2a.ContentParts
	if in.State == schemas.Unknown {
		words = append(words, a2a.NewTextPart("This may or may not have taken effect. Do not send it again under another messageId."))
	}
	if in.State == schemas.AwaitingApproval {
		words = append(words, a2a.NewTextPart("This waits for a person's approval, and runs by itself once it has it."))
	}
	// A failure in doubt stays working, but whoever canceled a task is told that the agent did.
	if answer.Status.State == a2a.TaskStateCanceled && in.State != schemas.Committed {
		task.Status.State = a2a.TaskStateCanceled
	}
	if answer.Status.Message != nil {
		words = append(words, answer.Status.Message.Parts...)
	} else if in.Error != nil {
		words = append(words, a2a.NewTextPart(in.Error.Message))
	}
	if len(words) > 0 {
		task.Status.Message = &a2a.Message{ID: in.EventID(), Role: a2a.MessageRoleAgent, TaskID: task.ID, ContextID: task.ContextID, Parts: words}
	}
	return task
}
